//! What a person is told: notices about alerts, as JSON, as a template's fields, or as plain text.

use std::fmt::Write;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use millrace_model::{Alert, AlertEvent, Offset, Remark, Severity, StreamId, Time, TimeZone, Transition};
use millrace_net::host_name;
use serde_json::{Value, json};
use url::form_urlencoded;

use crate::settings::NotifySettings;

/// The stretch of the trend that a link shows, as the dashboard's own links do.
const TREND_BEFORE: Duration = Duration::from_secs(3600);
const TREND_AFTER: Duration = Duration::from_secs(15 * 60);
/// Of the sensors that a source's alert stands for, a mail names this many.
const NAMES_SHOWN_MAX: usize = 10;

/// Why a notice is sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occasion {
    Transition,
    Reminder(Time),
    Escalation(Time),
    Test,
}

/// One thing to say about one alert.
#[derive(Clone, Debug)]
pub struct Notice {
    pub occasion: Occasion,
    /// Of the alert's last transition.
    pub offset: Offset,
    pub event: Arc<AlertEvent>,
}

impl Notice {
    fn remark(&self) -> Option<&Remark> {
        let AlertEvent { transition, at, alert } = &*self.event;
        let is_of_transition = |remark: &&Remark| (remark.action, remark.time) == (*transition, *at);
        alert.remarks.last().filter(is_of_transition).filter(|_| self.occasion == Occasion::Transition)
    }

    fn at(&self) -> Time {
        match self.occasion {
            Occasion::Reminder(at) | Occasion::Escalation(at) => at,
            Occasion::Transition | Occasion::Test => self.event.at,
        }
    }

    /// The field `transition`.
    fn word(&self) -> String {
        match self.occasion {
            Occasion::Transition => word_for(self.event.transition),
            Occasion::Reminder(_) => "reminder".to_owned(),
            Occasion::Escalation(_) => "escalated".to_owned(),
            Occasion::Test => "test".to_owned(),
        }
    }

    pub fn summary(&self) -> String {
        let alert = &self.event.alert;
        let subject = format!("{} on {}", alert.rule, alert.sensor);
        let raised = format!("[{}] {subject}: {}", word_for(alert.severity), alert.message);
        let state = if alert.active { "still active" } else { "cleared" };
        match (self.occasion, self.event.transition) {
            (Occasion::Test, _) => format!("[test] {}", alert.message),
            (Occasion::Reminder(_), _) => format!("Not acknowledged, {state}: {raised}"),
            (Occasion::Escalation(_), _) => format!("Escalated, not acknowledged, {state}: {raised}"),
            (Occasion::Transition, Transition::Raised) => raised,
            (Occasion::Transition, Transition::Eased) => format!("[eased] {subject}: {}", alert.message),
            (Occasion::Transition, _) => {
                let by = self.remark().and_then(|it| it.by.as_ref()).map(|by| format!(" by {by}"));
                let comment = self.remark().and_then(|it| it.comment.as_ref()).map(|comment| format!(": {comment}"));
                format!("[{}{}] {subject}{}", self.word(), by.unwrap_or_default(), comment.unwrap_or_default())
            }
        }
    }

    /// Trouble ranks above its end, and then by severity.
    fn urgency(&self) -> (bool, Severity) {
        let is_trouble = self.occasion != Occasion::Transition || self.event.transition == Transition::Raised;
        (is_trouble, self.event.alert.severity)
    }
}

fn word_for(variant: impl serde::Serialize) -> String {
    json!(variant).as_str().unwrap_or_default().to_owned()
}

/// Users' text cannot start a line of its own, which might pass for another alert or a header.
pub fn one_line(text: &str) -> String {
    text.replace(|it: char| it.is_control() || matches!(it, '\u{2028}' | '\u{2029}'), " ")
}

/// Where people open the dashboard.
#[derive(Clone, Debug)]
pub struct Dashboard(String);

impl Dashboard {
    /// The best guess from the HTTP listener alone.
    pub fn of_listener(address: SocketAddr, is_tls: bool) -> Dashboard {
        let scheme = if is_tls { "https" } else { "http" };
        if address.ip().is_unspecified() {
            return Dashboard(format!("{scheme}://{}:{}/", host_name(), address.port()));
        }
        Dashboard(format!("{scheme}://{address}/"))
    }

    pub(super) fn for_entry(&self, settings: &NotifySettings) -> Dashboard {
        settings.dashboard.as_ref().map_or_else(|| self.clone(), |url| Dashboard(url.to_string()))
    }

    /// The page that shows why the alert was raised. Keep it in step with `evidenceLink` in `web/parts/alert.js`.
    fn evidence(&self, alert: &Alert) -> String {
        if alert.condition.is_of_source() {
            return format!("{}#/sources", self.0);
        }
        let evidence = alert.evidence.as_ref();
        let (sensor, time) = evidence.map_or((&alert.sensor, alert.raised_at), |it| (&it.sensor, it.time));
        let waveform = alert.fault.and(sensor.rsplit_once('/')).map(|(waveform, _feature)| waveform);
        let mut query = form_urlencoded::Serializer::new(String::new());
        if let Some(waveform) = waveform {
            query.append_pair("sensor", waveform).append_pair("trend", sensor);
        } else {
            query.append_pair("sensor", sensor);
            query.append_pair("from", &time.minus(TREND_BEFORE).to_string());
            query.append_pair("to", &time.plus(TREND_AFTER).to_string());
        }
        query.append_pair("at", &time.to_string()).append_pair("alert", &alert.id.to_string());
        format!("{}#/{}?{}", self.0, if waveform.is_some() { "vibration" } else { "sensor" }, query.finish())
    }
}

/// What one request or one mail carries.
pub struct Message {
    /// At least one, oldest first.
    pub notices: Vec<Notice>,
    /// Whether the entry groups. Its receiver gets one shape, however few notices there are.
    pub is_group: bool,
    /// `None` in a test.
    pub stream_id: Option<StreamId>,
    pub dashboard: Dashboard,
    pub zone: TimeZone,
}

impl Message {
    pub fn test(settings: &NotifySettings, dashboard: &Dashboard, zone: TimeZone, now: Time) -> Message {
        let alert = Alert {
            rule: "test".to_owned(),
            sensor: "test".to_owned(),
            severity: Severity::Info,
            raised_at: now,
            message: format!("Alerts from Millrace on {} will arrive this way. Nothing is wrong.", host_name()),
            ..Alert::default()
        };
        let event = Arc::new(AlertEvent { transition: Transition::Raised, at: now, alert });
        Message {
            notices: vec![Notice { occasion: Occasion::Test, offset: 0, event }],
            is_group: settings.group_wait.is_some(),
            stream_id: None,
            dashboard: dashboard.for_entry(settings),
            zone,
        }
    }

    /// The first of the most urgent.
    fn lead(&self) -> &Notice {
        self.notices.iter().rev().max_by_key(|notice| notice.urgency()).expect("a message has a notice")
    }

    pub fn summary(&self) -> String {
        match self.notices.len() {
            1 => self.lead().summary(),
            count => format!("{} (and {} more)", self.lead().summary(), count - 1),
        }
    }

    fn link(&self, notice: &Notice) -> String {
        match notice.occasion {
            Occasion::Test => self.dashboard.0.clone(),
            _ => self.dashboard.evidence(&notice.event.alert),
        }
    }

    fn fields(&self, notice: &Notice) -> Value {
        let mut fields = json!(&*notice.event);
        fields["transition"] = json!(notice.word());
        fields["at"] = json!(notice.at());
        fields["stream_id"] = json!(self.stream_id);
        fields["offset"] = json!(notice.offset);
        fields["by"] = json!(notice.remark().and_then(|remark| remark.by.as_ref()));
        fields["comment"] = json!(notice.remark().and_then(|remark| remark.comment.as_ref()));
        fields["summary"] = json!(notice.summary());
        fields["link"] = json!(self.link(notice));
        fields
    }

    fn alerts(&self) -> Value {
        self.notices.iter().map(|notice| self.fields(notice)).collect()
    }

    /// A webhook's body, where no template is given.
    pub fn json(&self) -> Value {
        if self.is_group {
            json!({"summary": self.summary(), "alerts": self.alerts()})
        } else {
            self.fields(self.lead())
        }
    }

    /// Those of the most urgent notice, and three that cover them all.
    pub fn template_fields(&self) -> Value {
        let lines = Vec::from_iter(self.notices.iter().map(|notice| one_line(&notice.summary())));
        let mut fields = self.fields(self.lead());
        fields["summary"] = json!(self.summary());
        fields["details"] = json!(lines.join("\n"));
        fields["alerts"] = self.alerts();
        fields
    }

    /// A mail's body: a paragraph for each notice.
    pub fn plain_text(&self) -> String {
        let mut text = String::new();
        for notice in &self.notices {
            let at = notice.at().timestamp().to_zoned_datetime(self.zone.clone());
            let _ = writeln!(text, "{}", one_line(&notice.summary()));
            let _ = writeln!(text, "  {}", at.strftime("%Y-%m-%d %H:%M:%S %Z"));
            if let Some(behind) = &notice.event.alert.stands_for {
                let shown = &behind.names[..behind.names.len().min(NAMES_SHOWN_MAX)];
                let rest = behind.count.saturating_sub(shown.len());
                let more = if rest > 0 { format!(" and {rest} more") } else { String::new() };
                let _ = writeln!(text, "  It stands for {}{more}", one_line(&shown.join(", ")));
            }
            let _ = writeln!(text, "  {}\n", self.link(notice));
        }
        let _ = writeln!(text, "Sent by Millrace on {}", host_name());
        text
    }
}
