//! Files that cannot be read, and a disk that cannot be written.
//!
//! The real binary fills a folder. The store is then opened on it in this process, through a disk that fails to order.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use millrace::disk::{Disk, File, Folder, READ_PATIENCE};
use millrace::engine::{Engine, StoreSettings};
use millrace::model::{Definition, Offset, Selector, Span};
use millrace::query::{Page, Queried, Reader};
use millrace_tests::{Gateway, millrace, wait_for, wait_within};

/// In a segment, and as many again in the log.
const READINGS: usize = 100;
const WHOLE: Range<u64> = 0..u64::MAX;

#[derive(Clone, Debug)]
enum Failure {
    Reads(Range<u64>),
    Opening,
    Measuring,
}

#[derive(Debug, Default)]
struct Faults {
    /// The ending of the files' names, and what fails in them. A file that is made anew is sound.
    unreadable: Option<(&'static str, Failure)>,
    is_read_only: bool,
}

#[derive(Clone, Debug, Default)]
struct Switch(Arc<Mutex<Faults>>);

impl Switch {
    fn heal(&self) {
        *self.0.lock().unwrap() = Faults::default();
    }

    fn fail(&self, ending: &'static str, failure: Failure) {
        self.0.lock().unwrap().unreadable = Some((ending, failure));
    }

    fn read(&self, name: &str, strikes: impl Fn(&Failure) -> bool) -> io::Result<()> {
        match &self.0.lock().unwrap().unreadable {
            Some((ending, failure)) if name.ends_with(ending) && strikes(failure) => {
                Err(io::Error::other("bad sector"))
            }
            _ => Ok(()),
        }
    }

    fn write(&self) -> io::Result<()> {
        if self.0.lock().unwrap().is_read_only { Err(ErrorKind::ReadOnlyFilesystem.into()) } else { Ok(()) }
    }
}

#[derive(Debug)]
struct FailingDisk {
    folder: Folder,
    switch: Switch,
}

impl Disk for FailingDisk {
    fn create(&self, name: &str) -> io::Result<Box<dyn File>> {
        self.switch.write()?;
        self.folder.create(name)
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn File>> {
        let file = self.folder.open(name)?;
        self.switch.read(name, |failure| matches!(failure, Failure::Opening))?;
        Ok(Box::new(FailingFile { file, name: name.to_owned(), switch: self.switch.clone() }))
    }

    fn list(&self) -> io::Result<Vec<(String, u64)>> {
        self.folder.list()
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.switch.write()?;
        self.folder.rename(from, to)
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.switch.write()?;
        self.folder.remove(name)
    }

    fn sync_folder(&self) -> io::Result<()> {
        self.folder.sync_folder()
    }

    fn free_bytes(&self) -> io::Result<u64> {
        self.folder.free_bytes()
    }
}

#[derive(Debug)]
struct FailingFile {
    file: Box<dyn File>,
    name: String,
    switch: Switch,
}

impl File for FailingFile {
    fn size(&self) -> io::Result<u64> {
        self.switch.read(&self.name, |failure| matches!(failure, Failure::Measuring))?;
        self.file.size()
    }

    fn allocated_bytes(&self) -> io::Result<u64> {
        self.file.allocated_bytes()
    }

    fn read_at(&self, position: u64, buffer: &mut [u8]) -> io::Result<()> {
        let end = position + buffer.len() as u64;
        let strikes =
            |failure: &Failure| matches!(failure, Failure::Reads(bad) if bad.start < end && position < bad.end);
        self.switch.read(&self.name, strikes)?;
        self.file.read_at(position, buffer)
    }

    fn write_at(&self, position: u64, bytes: &[u8]) -> io::Result<()> {
        self.switch.write()?;
        self.file.write_at(position, bytes)
    }

    fn resize(&self, size: u64) -> io::Result<()> {
        self.switch.write()?;
        self.file.resize(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync()
    }
}

/// The folder of a gateway that was killed, with a segment, a log of several pages, and tables that were not closed.
struct Killed {
    gateway: Gateway,
    switch: Switch,
    last_offset: Offset,
}

impl Killed {
    fn new() -> Killed {
        let mut gateway = Gateway::run("");
        gateway.write(&Vec::from_iter((0..READINGS).map(|second| ("a", second as i64, 1.0))));
        gateway.stop();
        gateway.start();
        let mut last_offset = 0;
        for second in READINGS..2 * READINGS {
            last_offset = gateway.write(&[("a", second as i64, (second as f64).sqrt())]);
        }
        gateway.kill();
        Killed { gateway, switch: Switch::default(), last_offset }
    }

    fn open(&self) -> Engine {
        let folder = Folder::existing(Path::new(&self.gateway.path("data"))).unwrap();
        let disk = FailingDisk { folder, switch: self.switch.clone() };
        Engine::on_disk(Arc::new(disk), &StoreSettings::default(), Arc::default()).unwrap()
    }

    fn files(&self, ending: &str) -> BTreeMap<String, Vec<u8>> {
        let paths = fs::read_dir(self.gateway.path("data")).unwrap().map(|entry| entry.unwrap().path());
        let named = paths.map(|path| path.to_str().unwrap().to_owned()).filter(|path| path.ends_with(ending));
        named.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
    }

    fn content(&self, ending: &str) -> Vec<u8> {
        self.files(ending).pop_first().unwrap_or_else(|| panic!("no file ends in {ending}")).1
    }
}

/// How many readings there are, and whether the answer claims to be whole.
fn history(engine: &Engine) -> Queried<(usize, bool)> {
    let answer =
        Reader::new(engine.shared_state()).readings(&Selector::all(), Span::ALL, &Page::new(Some(1000), None))?;
    Ok((answer.rows.len(), answer.gaps.is_empty()))
}

fn hourly_count(engine: &Engine) -> Queried<u64> {
    let answer = Reader::new(engine.shared_state()).hourly(&Selector::all(), Span::ALL, &Page::new(None, None))?;
    Ok(answer.rows.iter().map(|row| row.count).sum())
}

fn wait_until_healthy(engine: &Engine) {
    wait_for("the store to recover", || engine.health().ok());
}

fn let_patience_run_out(engine: &Engine) {
    engine.shared_state().volume.retry_unreadable(|_| READ_PATIENCE);
}

fn store_an_event(engine: &Engine) -> Offset {
    let definition = Definition { kind: "test".to_owned().into(), name: "one".to_owned(), body: Some(1.into()) };
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(engine.define(definition)).unwrap()
}

#[test]
fn a_start_that_cannot_read_a_file_says_so_and_loses_nothing() {
    for (ending, failure) in [
        (".log", Failure::Reads(4096..4097)),
        (".log", Failure::Measuring),
        (".segment", Failure::Reads(WHOLE)),
        (".segment", Failure::Opening),
        (".redb", Failure::Reads(WHOLE)),
        ("stream.txt", Failure::Reads(WHOLE)),
    ] {
        let killed = Killed::new();
        let before = killed.files("");
        killed.switch.fail(ending, failure);
        let engine = killed.open();
        let refusal = engine.health().unwrap_err().to_string();
        assert!(refusal.contains(&format!("{ending} cannot be read: bad sector")), "{refusal}");
        assert!(killed.files("") == before, "{ending}");
        killed.switch.heal();
        wait_until_healthy(&engine);
        assert_eq!(history(&engine).unwrap(), (2 * READINGS, true), "{ending}");
        engine.stop().unwrap();
        assert!(killed.files(".damaged").is_empty(), "{ending}");
    }
}

#[test]
fn a_lasting_bad_sector_in_the_log_is_a_gap_by_itself_and_no_offset_is_used_again() {
    let killed = Killed::new();
    let log = killed.content(".log");
    killed.switch.fail(".log", Failure::Reads(4096..8192));
    let engine = killed.open();
    // Nothing hurries the store here, and it tries the sector again for about two minutes.
    wait_within(Duration::from_secs(300), "the store to give the sector up", || engine.health().ok());
    let (count, is_whole) = history(&engine).unwrap();
    assert!((READINGS + 1..2 * READINGS).contains(&count) && !is_whole, "{count}");
    assert!(store_an_event(&engine) > killed.last_offset);
    engine.stop().unwrap();
    assert!(killed.content(".log.damaged") == log);
}

#[test]
fn a_log_that_never_opens_is_kept_and_its_offsets_are_skipped() {
    let killed = Killed::new();
    let log = killed.content(".log");
    killed.switch.fail(".log", Failure::Opening);
    let engine = killed.open();
    let_patience_run_out(&engine);
    wait_until_healthy(&engine);
    assert_eq!(history(&engine).unwrap(), (READINGS, false));
    assert!(engine.stats().offset >= killed.last_offset);
    engine.stop().unwrap();
    assert!(killed.content(".log.damaged") == log);
}

#[test]
fn nothing_is_given_up_while_no_file_can_be_read() {
    let killed = Killed::new();
    killed.switch.fail("", Failure::Reads(WHOLE));
    let engine = killed.open();
    let_patience_run_out(&engine);
    assert!(!engine.shared_state().volume.is_given_up("stream.txt"));
    killed.switch.heal();
    wait_until_healthy(&engine);
    assert_eq!(history(&engine).unwrap(), (2 * READINGS, true));
    engine.stop().unwrap();
}

#[test]
fn an_unreadable_segment_is_an_error_then_a_gap_and_whole_once_it_reads_again() {
    let killed = Killed::new();
    let engine = killed.open();
    killed.switch.fail(".segment", Failure::Reads(WHOLE));
    assert!(history(&engine).unwrap_err().to_string().contains(".segment cannot be read"));
    assert!(engine.backup(io::sink()).is_err());
    // One scan meets one segment, and there are two.
    let answer = wait_for("a gap", || {
        let_patience_run_out(&engine);
        history(&engine).ok()
    });
    assert_eq!(answer, (0, false));
    assert!(engine.backup(io::sink()).is_err());
    killed.switch.heal();
    assert_eq!(history(&engine).unwrap(), (2 * READINGS, true));
    engine.stop().unwrap();
}

#[test]
fn lastingly_unreadable_tables_or_identity_are_replaced_and_kept_and_the_stream_stays_the_same() {
    for ending in ["tables.redb", "stream.txt"] {
        let killed = Killed::new();
        let identity = killed.content("stream.txt");
        let original = killed.content(ending);
        killed.switch.fail(ending, Failure::Reads(WHOLE));
        let engine = killed.open();
        let_patience_run_out(&engine);
        wait_until_healthy(&engine);
        assert_eq!(hourly_count(&engine).unwrap(), 2 * READINGS as u64);
        engine.stop().unwrap();
        assert!(killed.content("stream.txt") == identity);
        assert!(killed.content(&format!("{ending}.damaged")) == original);
    }
}

#[test]
fn a_read_only_card_is_read_and_backed_up_and_stores_again_when_it_can() {
    for has_tables in [true, false] {
        let killed = Killed::new();
        if !has_tables {
            fs::remove_file(killed.gateway.path("data/tables.redb")).unwrap();
        }
        killed.switch.0.lock().unwrap().is_read_only = true;
        let engine = killed.open();
        assert!(engine.health().unwrap_err().to_string().contains("read-only"));
        assert_eq!(history(&engine).unwrap(), (2 * READINGS, true));
        assert_eq!(hourly_count(&engine).unwrap(), 2 * READINGS as u64);

        let mut backup = Vec::new();
        engine.backup(&mut backup).unwrap();
        let restored = killed.gateway.path("restored");
        millrace::engine::restore(&backup[..], Path::new(&restored)).unwrap();
        assert!(millrace(&["verify", "--data-dir", &restored]).succeeded().contains("with 200 readings"));

        killed.switch.heal();
        wait_until_healthy(&engine);
        assert_eq!(store_an_event(&engine), killed.last_offset + 1);
        assert_eq!(hourly_count(&engine).unwrap(), 2 * READINGS as u64);
        engine.stop().unwrap();
    }
}

#[test]
fn verify_tells_unreadable_from_damaged() {
    let killed = Killed::new();
    for ending in [".segment", ".log", ".redb", "stream.txt"] {
        killed.switch.fail(ending, Failure::Reads(WHOLE));
        let folder = Folder::existing(Path::new(&killed.gateway.path("data"))).unwrap();
        let volume = millrace::disk::Volume::new(Arc::new(FailingDisk { folder, switch: killed.switch.clone() }));
        let verdict = millrace::engine::verify_volume(&volume, &StoreSettings::default(), &mut |_, _| {}).unwrap();
        assert!(verdict.problems.is_empty(), "{verdict:?}");
        assert!(matches!(&verdict.unreadable[..], [error] if error.contains(ending)), "{verdict:?}");
    }
}

#[test]
fn a_file_behind_a_link_is_part_of_the_stream() {
    let mut killed = Killed::new();
    let (log, _) = killed.files(".log").pop_first().unwrap();
    let elsewhere = killed.gateway.path("elsewhere");
    fs::rename(&log, &elsewhere).unwrap();
    std::os::unix::fs::symlink(&elsewhere, &log).unwrap();
    killed.gateway.start();
    assert_eq!(killed.gateway.rows("readings").len(), 2 * READINGS);
}
