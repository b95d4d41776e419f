//! Which messages the plant sends in each second of a scenario. It does no I/O and reads no clock.

use super::link::Link;
use super::machine::Moment;
use super::site::{Asset, History, Site, Via};
use crate::Seconds;
use crate::clock::NS_PER_SECOND;
use crate::message::{Encoding, Message};

pub(super) struct Schedule<'a> {
    scenario: &'a Site,
    /// The scenario's zero, in seconds since 1970.
    zero: i64,
    links: Vec<Link>,
}

impl<'a> Schedule<'a> {
    pub fn new(scenario: &'a Site, zero: i64) -> Schedule<'a> {
        Schedule { scenario, zero, links: scenario.machines.iter().map(|_| Link::default()).collect() }
    }

    /// Thinned by `history`, which also speaks for the Modbus machines, since nobody can poll the past.
    pub fn messages(&mut self, second: i64, history: Option<&History>) -> Vec<(Message, Encoding)> {
        let due = |every: Seconds| second % every.whole() == 0;
        let time_ns = (self.zero + second) * NS_PER_SECOND;
        let mut arriving = Vec::new();
        for (machine, link) in self.scenario.machines.iter().zip(&mut self.links) {
            let polled = machine.via.is_modbus();
            let (readings_due, waveform_due) = match history {
                Some(history) => (due(history.readings_every), due(history.waveform_every) && !polled),
                None => (due(machine.readings_every) && !polled, due(machine.waveform_every) && !polled),
            };
            if !readings_due && !waveform_due {
                continue;
            }
            let moment = Moment::new(machine, self.scenario.seed, second);
            // The speed goes first, so that the gateway need not wait for it to judge the waveform.
            let mut sent = Vec::new();
            if readings_due {
                sent.push(Message { topic: machine.name.clone(), time_ns, body: moment.readings() });
            }
            if waveform_due {
                let message = |(name, body)| Message { topic: format!("{}/{name}", machine.name), time_ns, body };
                sent.extend(moment.waveforms().into_iter().map(message));
            }
            arriving.extend(encoded(machine, link.carry(&moment, sent)));
        }
        arriving
    }

    /// What the links still hold when the run ends.
    pub fn stragglers(&mut self) -> Vec<(Message, Encoding)> {
        let links = self.scenario.machines.iter().zip(&mut self.links);
        links.flat_map(|(machine, link)| encoded(machine, link.drain())).collect()
    }
}

fn encoded(machine: &Asset, messages: Vec<Message>) -> impl Iterator<Item = (Message, Encoding)> + use<> {
    let encoding = if machine.via == Via::Json { Encoding::Json } else { Encoding::Frames };
    messages.into_iter().map(move |message| (message, encoding))
}
