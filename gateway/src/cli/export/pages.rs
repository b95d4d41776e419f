//! An answer of any length, fetched a page at a time.

use std::io::{self, Read, Write};

use indicatif::ProgressBar;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::cli::Failure;
use crate::cli::client::{Answer, Client};

const READINGS_PER_PAGE: &str = "20000";
/// The gateway ends a page of large blocks sooner.
const BLOCKS_PER_PAGE: &str = "1000";

pub struct Query {
    pub client: Client,
    pub parameters: Vec<(&'static str, String)>,
    /// Whether its readings come in buckets.
    pub resamples: bool,
    pub allows_gaps: bool,
    pub bar: ProgressBar,
}

#[derive(Deserialize)]
struct Page<Row> {
    rows: Vec<Row>,
    next: Option<String>,
    complete_from: Option<String>,
    #[serde(default)]
    gaps: Vec<serde_json::Value>,
}

impl Query {
    pub fn note(&self, text: &str) {
        self.bar.suspend(|| eprintln!("note: {text}"));
    }

    fn path(&self) -> &'static str {
        if self.resamples { "api/v1/resample" } else { "api/v1/readings" }
    }

    fn get(&self, path: &str, more: &[(&str, &str)]) -> Result<Answer, Failure> {
        let own = self.parameters.iter().map(|(name, value)| (*name, value.as_str()));
        self.client.get(path, &Vec::from_iter(own.chain(more.iter().copied())))
    }

    /// The gateway writes CSV itself, in one answer.
    pub fn csv(&self, out: &mut impl Write) -> Result<(), Failure> {
        let answer = self.get(self.path(), &[("format", "csv"), ("allow_gaps", &self.allows_gaps.to_string())])?;
        self.note_losses(answer.header("millrace-complete-from"), answer.header("millrace-gaps").is_some());
        let copied = io::copy(&mut self.bar.wrap_read(answer.into_reader()), out);
        copied.map_err(|why| format!("the export broke off: {why}"))?;
        Ok(())
    }

    pub fn readings<Row: DeserializeOwned>(
        &self,
        visit: impl FnMut(Row) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        self.rows(self.path(), READINGS_PER_PAGE, visit)
    }

    pub fn waveforms<Row: DeserializeOwned>(
        &self,
        visit: impl FnMut(Row) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        self.rows("api/v1/waveform", BLOCKS_PER_PAGE, visit)
    }

    fn rows<Row: DeserializeOwned>(
        &self,
        path: &str,
        limit: &str,
        mut visit: impl FnMut(Row) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let mut page_token = None::<String>;
        let mut complete_from = None;
        let mut is_damaged = false;
        loop {
            let paging =
                Vec::from_iter([("limit", limit)].into_iter().chain(page_token.as_deref().map(|at| ("cursor", at))));
            let mut body = Vec::new();
            self.bar.wrap_read(self.get(path, &paging)?.into_reader()).read_to_end(&mut body)?;
            let page: Page<Row> =
                serde_json::from_slice(&body).map_err(|why| format!("cannot read the answer: {why}"))?;
            page.rows.into_iter().try_for_each(&mut visit)?;
            is_damaged |= !page.gaps.is_empty();
            if is_damaged && !self.allows_gaps {
                return Err(Failure::other("the range crosses damaged data: --allow-gaps exports the rest"));
            }
            (page_token, complete_from) = (page.next, page.complete_from.or(complete_from));
            if page_token.is_none() {
                break;
            }
        }
        self.note_losses(complete_from.as_deref(), is_damaged);
        Ok(())
    }

    fn note_losses(&self, complete_from: Option<&str>, is_damaged: bool) {
        if let Some(time) = complete_from {
            let before = if self.resamples { ", and before it has only what hourly rows give" } else { "" };
            self.note(&format!("retention has taken older data: the export is complete from {time}{before}"));
        }
        if is_damaged {
            self.note("the range crosses damaged data, which the export lacks: `millrace verify` shows where");
        }
    }
}
