//! Sends an import in pieces, one while the next is being read, and keeps the count of what became of it.

use std::io::Write;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use millrace_model::Receipt;
use serde::Deserialize;

use super::Input;
use crate::cli::Failure;
use crate::cli::client::Client;

const PIECE_BYTES: usize = 1 << 20;
/// Rejections past these are only counted.
const LISTED_MAX: u64 = 1000;

#[derive(Default)]
struct Piece {
    body: Vec<u8>,
    /// For each line of the body, the line of the file that it came from.
    origins: Vec<u64>,
    /// What the file's reader rejected meanwhile.
    unread: Outcome,
}

/// A [`Receipt`] as the gateway sends it.
#[derive(Default, Deserialize)]
struct Outcome {
    accepted: u64,
    repeats: u64,
    rejected: u64,
    errors: Vec<Fault>,
}

#[derive(Deserialize)]
struct Fault {
    line: Option<u64>,
    message: String,
}

pub struct Upload {
    piece: Piece,
    pieces: SyncSender<Piece>,
}

impl Upload {
    /// Runs `read`, prints the counts, and fails if anything was rejected. `place` is the word for a line of the file.
    pub fn run(
        client: &Client,
        query: &[(&str, &str)],
        input: &Input<'_>,
        place: &str,
        read: impl FnOnce(&mut Upload) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let (pieces, queue) = sync_channel(0);
        let mut sender = Sender { client, query, input, place, total: Outcome::default(), listed: 0 };
        let (sent, read) = std::thread::scope(|scope| {
            let sending = scope.spawn(|| sender.send_all(queue));
            let mut upload = Upload { piece: Piece::default(), pieces };
            let read = read(&mut upload).and(upload.flush());
            drop(upload);
            (sending.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), read)
        });
        input.bar.finish_and_clear();
        let (finished, Outcome { accepted, repeats, rejected, .. }) = (sent.and(read), sender.total);
        if finished.is_ok() || accepted + repeats + rejected > 0 {
            writeln!(std::io::stdout(), "{accepted} stored, {repeats} already there, {rejected} rejected")?;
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

    /// Adds one line of JSON, which `write` appends without its end.
    pub fn line(&mut self, origin: u64, write: impl FnOnce(&mut Vec<u8>)) -> Result<(), Failure> {
        write(&mut self.piece.body);
        self.piece.body.push(b'\n');
        self.piece.origins.push(origin);
        if self.piece.body.len() >= PIECE_BYTES { self.flush() } else { Ok(()) }
    }

    /// Adds bytes that must not be cut: a binary frame, or a document with lines of its own.
    pub fn whole(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        self.piece.body.extend_from_slice(bytes);
        if self.piece.body.len() >= PIECE_BYTES { self.flush() } else { Ok(()) }
    }

    pub fn reject(&mut self, line: Option<u64>, message: String) {
        self.piece.unread.rejected += 1;
        if (self.piece.unread.errors.len() as u64) < LISTED_MAX {
            self.piece.unread.errors.push(Fault { line, message });
        }
    }

    pub fn reject_all(&mut self, receipt: Receipt) {
        self.piece.unread.rejected += receipt.rejected - receipt.errors.len() as u64;
        receipt.errors.into_iter().for_each(|error| self.reject(error.line, error.message));
    }

    pub fn flush(&mut self) -> Result<(), Failure> {
        // The sender has then failed, and its reason is the one that is shown.
        self.pieces.send(std::mem::take(&mut self.piece)).map_err(|_| Failure::other("the upload has stopped"))
    }
}

struct Sender<'a> {
    client: &'a Client,
    query: &'a [(&'a str, &'a str)],
    input: &'a Input<'a>,
    place: &'a str,
    total: Outcome,
    listed: u64,
}

impl Sender<'_> {
    fn send_all(&mut self, queue: Receiver<Piece>) -> Result<(), Failure> {
        for Piece { body, origins, mut unread } in queue {
            let mut outcome = Outcome::default();
            if !body.is_empty() {
                outcome = self.client.post("api/v1/readings", self.query, "application/octet-stream", &body)?.json()?;
            }
            for fault in outcome.errors.iter_mut().filter(|_| !origins.is_empty()) {
                let line = fault.line.or((origins.len() == 1).then_some(1));
                fault.line = line.and_then(|line| origins.get(line.checked_sub(1)? as usize).copied());
            }
            self.total.accepted += outcome.accepted;
            self.total.repeats += outcome.repeats;
            self.total.rejected += outcome.rejected + unread.rejected;
            unread.errors.append(&mut outcome.errors);
            unread.errors.sort_by_key(|fault| fault.line);
            unread.errors.iter().take((LISTED_MAX - self.listed) as usize).for_each(|fault| self.list(fault));
        }
        Ok(())
    }

    fn list(&mut self, fault: &Fault) {
        let place = fault.line.map(|line| format!("{} {line}: ", self.place)).unwrap_or_default();
        self.input.note(&format!("{place}{}", fault.message));
        self.listed += 1;
    }
}
