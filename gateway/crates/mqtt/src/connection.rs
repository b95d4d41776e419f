//! Drives one session: its socket, its timers, and its batches' way to the writer.
//!
//! There is no queue of input. When the writer is behind, or memory is short, or the client leaves its answers unread,
//! the socket is not read, and TCP holds the client back.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use futures_util::future::OptionFuture;
use millrace_memory::{Arrival, Memory, Reservation};
use millrace_model::{Time, catch_panic};
use millrace_store::engine::Urgency;
use rmqtt_codec::v5::DisconnectReasonCode as Code;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::time::{sleep_until, timeout};

use super::hub::Signal;
use super::intake::block_if_large;
use super::pending::Pending;
use super::session::{Ack, STALL_MAX, Session, Work};
use super::shared::{SMALL_MESSAGE_BYTES_MAX, Shared};
use super::wire::ProtocolError;

/// The most that one read takes from a socket.
const READ_BYTES: usize = 64 << 10;
/// A client may read on without a claim while it holds less than this.
const FREE_BYTES: usize = 8 << 10;
/// How long a closing connection waits to hand over its last acknowledgements.
const CLOSING_MAX: Duration = Duration::from_secs(5);
/// And then for the client to close its side.
const LINGER_MAX: Duration = Duration::from_millis(250);

thread_local! {
    /// So that an idle client holds no buffer. One on the stack would have each of its pages touched at every call.
    static READ_BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; READ_BYTES]);
}

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

enum Event {
    Read(Work, Instant),
    /// These bytes finish a large packet, which is not decoded until there is room.
    ReadLarge(Vec<u8>, Instant),
    /// Something that decides whether to read, or until when to wait, may be different now.
    Changed,
    /// The broker ends the connection.
    Dismissed,
    /// The client closed its side, or the link broke.
    Closed,
}

/// The socket, and how writing to it goes.
struct Socket {
    stream: Box<dyn Stream>,
    unflushed: bool,
    /// Since when it has taken nothing of what is waiting.
    stuck: Option<Instant>,
}

pub struct Connection {
    shared: Arc<Shared>,
    signal: Arc<Signal>,
    session: Session,
    socket: Socket,
    pending: Pending<Ack>,
    arrival: Arrival,
}

impl Connection {
    pub fn new(shared: Arc<Shared>, signal: Arc<Signal>, session: Session, stream: Box<dyn Stream>) -> Connection {
        let socket = Socket { stream, unflushed: false, stuck: None };
        let arrival = shared.arrivals.begin();
        Connection { shared, signal, session, socket, pending: Pending::new(), arrival }
    }

    /// `early` is what came behind the CONNECT.
    pub async fn run(mut self, early: Vec<u8>) {
        let received = Instant::now();
        let work = feed(&mut self.session, &early, received);
        drop(early);
        self.submit(work, received, None).await;
        self.serve().await;

        // Gives back the room of an unfinished packet, since closing may take seconds.
        self.arrival = self.shared.arrivals.begin();
        if let Some(will) = self.session.leave(Instant::now()) {
            Box::pin(self.shared.publish_will(will)).await;
        }
        let _ = timeout(CLOSING_MAX, self.close()).await;
        drop(self.socket);
        // The writer may yet reject a last QoS 0 message, and `/sources` should show why.
        let watch = async {
            while self.pending.is_watching() {
                let (answer, acks) = self.pending.next().await;
                self.session.answered(answer, acks);
            }
        };
        let _ = self.signal.dismissed.run_until_cancelled(timeout(CLOSING_MAX, watch)).await;
    }

    async fn serve(&mut self) {
        let shared = self.shared.clone();
        let signal = self.signal.clone();
        let memory = shared.memory();
        let mut dismissed = pin!(signal.dismissed.cancelled());
        let mut timer = pin!(sleep_until(self.session.deadline().into()));
        let mut held_back: Option<Instant> = None;
        loop {
            let now = Instant::now();
            self.session.extend_deadline(held_back.map_or(Duration::ZERO, |since| now - since));
            self.session.check(now);
            let stalled = self.socket.stuck.map(|since| since + STALL_MAX);
            if stalled.is_some_and(|stalled| now >= stalled) {
                self.session.fail(ProtocolError::new(Code::QuotaExceeded, "the client does not read what it is sent"));
            }
            if self.session.has_ended() {
                return;
            }
            self.session.collect_deliveries(now);

            // Moving a timer costs more than letting it fire early now and then.
            let deadline = self.session.deadline().min(stalled.unwrap_or(now + STALL_MAX));
            if timer.is_elapsed() || deadline < timer.deadline().into_std() {
                timer.as_mut().reset(deadline.into());
            }

            let held_bytes = self.session.held_bytes();
            self.arrival.count(held_bytes + self.session.output.tail.len());
            let packet_bytes = self.session.packet_bytes();
            let is_covered = held_bytes < FREE_BYTES || self.arrival.covers(held_bytes + READ_BYTES, packet_bytes);
            let has_live_room = memory.has_live_room();
            let reading = is_covered && has_live_room && !self.pending.is_full() && self.session.wants_input();
            held_back = (!reading).then_some(now);
            let budget = reading.then_some(memory);
            let listens = self.session.listens();

            let Connection { pending, socket, session, arrival, .. } = self;
            // Boxed, since it is seldom needed and would take much of the task.
            let room = (!is_covered || !has_live_room).then(|| {
                Box::pin(async move {
                    if !is_covered {
                        arrival.cover(held_bytes + READ_BYTES, packet_bytes).await;
                    }
                    memory.live_room().await;
                })
            });
            let event = tokio::select! {
                biased;
                () = &mut dismissed => Event::Dismissed,
                Some(()) = OptionFuture::from(room) => Event::Changed,
                event = poll_fn(|context| socket.poll(context, session, pending, budget)) => event,
                () = &mut timer => Event::Changed,
                () = signal.has_deliveries.notified(), if listens => Event::Changed,
            };
            match event {
                Event::Read(work, received) => self.submit(work, received, None).await,
                Event::ReadLarge(last_bytes, received) => Box::pin(self.take_large(last_bytes, received)).await,
                Event::Changed => {}
                Event::Dismissed => return self.session.fail(dismissal(&signal)),
                Event::Closed => return,
            }
        }
    }

    async fn take_large(&mut self, last_bytes: Vec<u8>, received: Instant) {
        let packet_bytes = self.session.packet_bytes();
        match self.signal.dismissed.run_until_cancelled(self.shared.room_for(packet_bytes)).await {
            Some(Ok(room)) => {
                let work = block_if_large(packet_bytes, || feed(&mut self.session, &last_bytes, Instant::now()));
                self.submit(work, received, Some(room)).await;
            }
            Some(Err(exhausted)) => self.session.fail(ProtocolError::new(Code::ServerBusy, exhausted.to_string())),
            None => self.session.fail(dismissal(&self.signal)),
        }
    }

    async fn submit(&mut self, work: Work, received: Instant, room: Option<Reservation>) {
        let Some(intake) = work.intake else { return self.settle_claim(false) };
        let large = intake.bytes() > READ_BYTES as u64 / 4;
        let urgency = if work.acks.is_empty() { Urgency::Lazy } else { Urgency::Awaited };
        let inlet = self.shared.inlet(&self.session.source);
        tokio::select! {
            biased;
            storing = intake.submit(&inlet, urgency, received, room) => self.pending.push(storing, work.acks),
            () = self.signal.dismissed.cancelled() => self.session.fail(dismissal(&self.signal)),
        }
        self.session.extend_deadline(work.now.elapsed());
        self.settle_claim(true);
        if large {
            // A client whose socket is never empty must not keep the thread to itself.
            tokio::task::yield_now().await;
        }
    }

    /// Room is given back once the packet that needed it has been handed on.
    fn settle_claim(&mut self, handed_on: bool) {
        if handed_on || self.session.held_bytes() == 0 {
            self.arrival.release();
        }
    }

    /// What was submitted is still acknowledged, which saves the client sending it again.
    async fn close(&mut self) -> io::Result<()> {
        while self.pending.owes_acks() {
            let (answer, acks) = self.pending.next().await;
            self.session.answered(answer, acks);
        }
        self.session.explain();
        poll_fn(|context| self.socket.poll_write(context, &mut self.session)).await?;
        self.socket.stream.shutdown().await?;
        // Closing with input unread resets the connection, and may destroy the last words on their way.
        timeout(LINGER_MAX, tokio::io::copy(&mut self.socket.stream, &mut tokio::io::sink())).await??;
        Ok(())
    }
}

/// The decoders contain their own panics. After any other the session's place in its input is lost, so it ends.
fn feed(session: &mut Session, input: &[u8], now: Instant) -> Work {
    catch_panic(|| session.feed(input, now, Time::now())).unwrap_or_else(|panic| {
        session.source.count("panics", 1);
        session.fail(ProtocolError::new(Code::ImplementationSpecificError, format!("a packet was not taken: {panic}")));
        session.feed(&[], now, Time::now())
    })
}

fn dismissal(signal: &Signal) -> ProtocolError {
    let stopping = || ProtocolError::new(Code::ServerShuttingDown, "the broker is stopping");
    signal.reason.get().cloned().unwrap_or_else(stopping)
}

impl Socket {
    /// Writes what the writer has answered. It reads only if it is given a budget to read within.
    fn poll(
        &mut self,
        context: &mut Context<'_>,
        session: &mut Session,
        pending: &mut Pending<Ack>,
        reading: Option<&Memory>,
    ) -> Poll<Event> {
        let was_waiting = !session.output.is_empty() || self.unflushed;
        // Acknowledgements come before input, so that a fast client cannot starve its own.
        let mut has_answered = false;
        while let Poll::Ready((answer, acks)) = pending.poll_next(context) {
            session.answered(answer, acks);
            has_answered = true;
        }
        if session.has_ended() {
            return Poll::Ready(Event::Changed);
        }
        let waiting = was_waiting || !session.output.is_empty();
        // A client that is gone may still have left messages in the socket, so a failed write does not end reading.
        let written = waiting.then(|| self.poll_write(context, session));
        if let Some(memory) = reading
            && let Poll::Ready(event) = self.poll_read(context, session, memory)
        {
            return Poll::Ready(event);
        }
        let is_as_before = !was_waiting && reading.is_some();
        match written {
            Some(Poll::Ready(Err(_))) => Poll::Ready(Event::Closed),
            // The usual acknowledgement: it has come and gone, and left nothing to look at again.
            Some(Poll::Ready(Ok(()))) if is_as_before => Poll::Pending,
            Some(Poll::Ready(Ok(()))) => Poll::Ready(Event::Changed),
            _ if has_answered => Poll::Ready(Event::Changed),
            _ => Poll::Pending,
        }
    }

    /// Ready once all the output is gone.
    fn poll_write(&mut self, context: &mut Context<'_>, session: &mut Session) -> Poll<io::Result<()>> {
        self.unflushed = true;
        while !session.output.is_empty() {
            let Poll::Ready(written) = Pin::new(&mut self.stream).poll_write(context, session.output.front()) else {
                self.stuck.get_or_insert_with(Instant::now);
                return Poll::Pending;
            };
            match written? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                bytes => session.output.advance(bytes),
            }
            self.stuck = None;
        }
        let Poll::Ready(flushed) = Pin::new(&mut self.stream).poll_flush(context) else {
            self.stuck.get_or_insert_with(Instant::now);
            return Poll::Pending;
        };
        self.unflushed = false;
        self.stuck = None;
        Poll::Ready(flushed)
    }

    fn poll_read(&mut self, context: &mut Context<'_>, session: &mut Session, memory: &Memory) -> Poll<Event> {
        // Asked again here, since every client may have been waiting for input while there was room.
        if !memory.has_live_room() {
            return Poll::Ready(Event::Changed);
        }
        READ_BUFFER.with_borrow_mut(|buffer| self.poll_read_into(context, session, ReadBuf::new(buffer)))
    }

    fn poll_read_into(
        &mut self,
        context: &mut Context<'_>,
        session: &mut Session,
        mut buffer: ReadBuf<'_>,
    ) -> Poll<Event> {
        let read = ready!(Pin::new(&mut self.stream).poll_read(context, &mut buffer));
        if read.is_err() || buffer.filled().is_empty() {
            return Poll::Ready(Event::Closed);
        }
        let received = Instant::now();
        if session.completed_by(buffer.filled().len()) > SMALL_MESSAGE_BYTES_MAX {
            return Poll::Ready(Event::ReadLarge(buffer.filled().to_vec(), received));
        }
        Poll::Ready(Event::Read(feed(session, buffer.filled(), received), received))
    }
}
