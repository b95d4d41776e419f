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
    unread: Counts,
}

/// A [`Receipt`] as the gateway sends it.
#[derive(Default, Deserialize)]
struct Counts {
    accepted: u64,
    repeats: u64,
    rejected: u64,
    errors: Vec<Rejection>,
}

/// A [`millrace_model::Rejection`] as the gateway sends it.
#[derive(Deserialize)]
struct Rejection {
    line: Option<u64>,
    message: String,
}

pub struct Upload {
    piece: Piece,
    pieces: SyncSender<Piece>,
}

impl Upload {
    /// Runs `read`, prints the counts, and fails if anything was rejected. `line_word` is "line" or "row".
    pub fn run(
        client: &Client,
        query: &[(&str, &str)],
        input: &Input<'_>,
        line_word: &str,
        read: impl FnOnce(&mut Upload) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let (pieces, queue) = sync_channel(0);
        let mut sender = Sender { client, query, input, line_word, total: Counts::default(), listed: 0 };
        let (sent, read) = std::thread::scope(|scope| {
            let sending = scope.spawn(|| sender.send_all(queue));
            let mut upload = Upload { piece: Piece::default(), pieces };
            let read = read(&mut upload).and(upload.flush());
            drop(upload);
            (sending.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), read)
        });
        input.bar.finish_and_clear();
        let finished = sent.and(read);
        let Counts { accepted, repeats, rejected, .. } = sender.total;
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
            self.piece.unread.errors.push(Rejection { line, message });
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
    line_word: &'a str,
    total: Counts,
    listed: u64,
}

impl Sender<'_> {
    fn send_all(&mut self, queue: Receiver<Piece>) -> Result<(), Failure> {
        for Piece { body, origins, mut unread } in queue {
            let mut counts = Counts::default();
            if !body.is_empty() {
                counts = self.client.post("api/v1/readings", self.query, "application/octet-stream", &body)?.json()?;
            }
            if !origins.is_empty() {
                for rejection in &mut counts.errors {
                    rejection.line = line_in_file(rejection.line, &origins);
                }
            }
            self.total.accepted += counts.accepted;
            self.total.repeats += counts.repeats;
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
