//! Sends an import in pieces, one while the next is being read, and keeps the count of what became of it.
//!
//! A dry run takes the same way, but sends nothing, and prints how the file is read.

use std::io::Write;
use std::ops::ControlFlow;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use millrace_decode::{backfill, describe};
use millrace_model::text::printable;
use millrace_model::{Batch, Otherwise, Time};
use serde::Deserialize;

use super::filled::Filled;
use super::{Input, wire};
use crate::cli::Failure;
use crate::cli::client::Client;

/// A dry run shows what comes of this many rows, in at most so many lines.
const PREVIEW_ROWS: usize = 5;
const PREVIEW_LINES: usize = 40;
const PIECE_BYTES: usize = 1 << 20;
/// Rejections past these are only counted.
const LISTED_MAX: u64 = 1000;

#[derive(Default)]
struct Piece {
    body: Vec<u8>,
    /// A body is either binary frames or JSON.
    is_binary: bool,
    /// For each line of the body, the line of the file that it came from.
    origins: Vec<u64>,
    /// What the file's reader rejected meanwhile.
    unread: Counts,
}

/// A [`Receipt`] as the gateway sends it.
#[derive(Default, Deserialize)]
struct Counts {
    accepted: u64,
    repeats: u64,
    rejected: u64,
    errors: Vec<Rejection>,
    #[serde(default)]
    text_ignored: u64,
}

/// A [`millrace_model::Rejection`] as the gateway sends it.
#[derive(Deserialize)]
struct Rejection {
    line: Option<u64>,
    message: String,
}

pub struct Upload<'a> {
    piece: Piece,
    pieces: SyncSender<Piece>,
    /// Set when the sender has failed, whose reason is the one that is shown.
    has_stopped: bool,
    filled: &'a mut Filled,
    input: &'a Input<'a>,
    line_word: &'a str,
    is_dry_run: bool,
    previewed_rows: usize,
    previewed_lines: usize,
}

impl Upload<'_> {
    /// Runs `read`, prints the sensors and the counts, and fails if anything was rejected.
    ///
    /// Without a client it is a dry run. `line_word` is "line" or "row".
    pub fn run(
        client: Option<&Client>,
        query: &[(&str, &str)],
        input: &Input<'_>,
        line_word: &str,
        read: impl FnOnce(&mut Upload<'_>) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let (pieces, queue) = sync_channel(0);
        let is_dry_run = client.is_none();
        let mut filled = Filled::new();
        let mut sender = Sender { client, query, input, line_word, total: Counts::default(), listed: 0 };
        let (sent, read) = std::thread::scope(|scope| {
            let sending = scope.spawn(|| sender.send_all(queue));
            let mut upload = Upload {
                piece: Piece::default(),
                pieces,
                has_stopped: false,
                filled: &mut filled,
                input,
                line_word,
                is_dry_run,
                previewed_rows: 0,
                previewed_lines: 0,
            };
            let read = read(&mut upload);
            upload.flush();
            drop(upload);
            (sending.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), read)
        });
        input.bar.finish_and_clear();
        let is_all_sent = sent.is_ok();
        let finished = sent.and(read);
        let Counts { accepted, repeats, rejected, text_ignored, .. } = sender.total;
        let mut out = std::io::stdout();
        if is_dry_run && finished.is_ok() {
            filled.lines(true).try_for_each(|line| writeln!(out, "{}", printable(&line)))?;
            writeln!(out, "dry run: nothing stored, {rejected} rejected")?;
        } else if !is_dry_run && (finished.is_ok() || accepted + repeats + rejected > 0) {
            if is_all_sent && accepted + repeats > 0 {
                filled.lines(text_ignored < filled.texts).for_each(|line| input.note(&line));
            }
            writeln!(out, "{accepted} stored, {repeats} already there, {rejected} rejected")?;
        }
        finished?;
        match rejected {
            0 => Ok(()),
            _ if rejected > sender.listed => {
                Err(input.failure(format!("{rejected} rejected, {} listed", sender.listed)))
            }
            _ => Err(input.failure(format!("{rejected} rejected"))),
        }
    }

    pub fn line_word(&self) -> &str {
        self.line_word
    }

    /// Prints a line in a dry run.
    pub fn preview(&self, text: String) {
        if self.is_dry_run {
            // A closed output fails the command at its last line.
            let _ = self.input.bar.suspend(|| writeln!(std::io::stdout(), "{}", printable(&text)));
        }
    }

    /// Adds all that a line of the file gave. It breaks once the upload has failed.
    pub fn batch(&mut self, origin: Option<u64>, batch: &Batch) -> ControlFlow<()> {
        self.account(origin, batch);
        self.add_rejections(None, batch);
        for item in batch.items().take(if self.is_dry_run { 0 } else { usize::MAX }) {
            match wire::frame(item) {
                Some(frame) => self.body(true).extend(frame),
                // Writing to memory cannot fail.
                None => self.line(origin, |out| drop(wire::json(out, item))),
            }
            self.flush_if_full();
        }
        self.flow()
    }

    /// Adds JSON for the gateway's default mapping, which starts at a line of the file. `sensor` is its topic.
    pub fn payload(&mut self, first_line: u64, text: &str, sensor: Option<&str>) -> ControlFlow<()> {
        let mut batch = Batch::new();
        backfill(text.as_bytes(), sensor, Time::MAX, &mut batch);
        self.account(Some(first_line), &batch);
        if self.is_dry_run {
            self.add_rejections(Some(first_line), &batch);
            return self.flow();
        }
        for (line, text) in (first_line..).zip(text.lines()) {
            self.line(Some(line), |out| out.extend(text.as_bytes()));
        }
        self.flush_if_full();
        self.flow()
    }

    fn account(&mut self, origin: Option<u64>, batch: &Batch) {
        batch.items().for_each(|item| self.filled.count(item));
        // Only the gateway knows the sensors' types.
        let items = batch.items().take(if self.is_dry_run { usize::MAX } else { 0 });
        for text in items.filter_map(|item| item.new_text()) {
            if let Otherwise::Reject { why, .. } = text.otherwise {
                self.reject(origin, format!("{why}; a sensor of type text would keep it"));
            }
        }
        if !self.is_dry_run || batch.is_empty() || self.previewed_rows == PREVIEW_ROWS {
            return;
        }
        self.previewed_rows += 1;
        // A block of samples is handed on at the line where it ends, which would mislead.
        let origin = origin.filter(|_| !batch.has_waveforms());
        let prefix = origin.map(|line| format!("{} {line}: ", self.line_word)).unwrap_or_default();
        for line in describe(batch).take(batch.len().min(PREVIEW_LINES - self.previewed_lines)) {
            self.preview(format!("{prefix}{line}"));
            self.previewed_lines += 1;
        }
    }

    fn body(&mut self, is_binary: bool) -> &mut Vec<u8> {
        if self.piece.is_binary != is_binary && !self.piece.body.is_empty() {
            self.flush();
        }
        self.piece.is_binary = is_binary;
        &mut self.piece.body
    }

    /// Adds one line of JSON, which `write` appends without its end.
    fn line(&mut self, origin: Option<u64>, write: impl FnOnce(&mut Vec<u8>)) {
        write(self.body(false));
        self.piece.body.push(b'\n');
        self.piece.origins.extend(origin);
    }

    pub fn reject(&mut self, line: Option<u64>, message: String) {
        self.piece.unread.rejected += 1;
        if (self.piece.unread.errors.len() as u64) < LISTED_MAX {
            self.piece.unread.errors.push(Rejection { line, message });
        }
    }

    /// `line` stands in where a rejection has none.
    fn add_rejections(&mut self, line: Option<u64>, batch: &Batch) {
        self.piece.unread.rejected += batch.receipt.rejected - batch.receipt.errors.len() as u64;
        batch.receipt.errors.iter().for_each(|error| self.reject(error.line.or(line), error.message.clone()));
    }

    fn flush_if_full(&mut self) {
        if self.piece.body.len() >= PIECE_BYTES {
            self.flush();
        }
    }

    fn flush(&mut self) {
        self.has_stopped |= self.pieces.send(std::mem::take(&mut self.piece)).is_err();
    }

    fn flow(&self) -> ControlFlow<()> {
        if self.has_stopped { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }
}

struct Sender<'a> {
    client: Option<&'a Client>,
    query: &'a [(&'a str, &'a str)],
    input: &'a Input<'a>,
    line_word: &'a str,
    total: Counts,
    listed: u64,
}

impl Sender<'_> {
    fn send_all(&mut self, queue: Receiver<Piece>) -> Result<(), Failure> {
        for Piece { body, origins, mut unread, .. } in queue {
            let mut counts = Counts::default();
            if let Some(client) = self.client.filter(|_| !body.is_empty()) {
                counts = client.post("api/v1/readings", self.query, "application/octet-stream", &body)?.json()?;
            }
            if !origins.is_empty() {
                for rejection in &mut counts.errors {
                    rejection.line = line_in_file(rejection.line, &origins);
                }
            }
            self.total.accepted += counts.accepted;
            self.total.repeats += counts.repeats;
            self.total.text_ignored += counts.text_ignored;
            self.total.rejected += counts.rejected + unread.rejected;
            unread.errors.append(&mut counts.errors);
            unread.errors.sort_by_key(|rejection| rejection.line);
            let room = (LISTED_MAX - self.listed) as usize;
            for rejection in unread.errors.iter().take(room) {
                self.list(rejection);
            }
        }
        Ok(())
    }

    fn list(&mut self, rejection: &Rejection) {
        let prefix = rejection.line.map(|line| format!("{} {line}: ", self.line_word)).unwrap_or_default();
        self.input.note(&format!("{prefix}{}", rejection.message));
        self.listed += 1;
    }
}

/// The gateway counts lines within one piece, and names none in a body of a single line.
fn line_in_file(line_in_piece: Option<u64>, origins: &[u64]) -> Option<u64> {
    let line = if origins.len() == 1 { line_in_piece.unwrap_or(1) } else { line_in_piece? };
    origins.get(line.checked_sub(1)? as usize).copied()
}
