//! What people have written outlives eviction, a restart and a rebuild, within its limits.

use std::pin::pin;

use millrace_model::{AuditAction, AuditRecord, ConfigFragment, Note, RuleOverride, Selector, Span};
use serde_json::json;

use super::world::{World, at, everything, poll};
use crate::engine::{EditError, Engine};
use crate::tables::TableFile;

pub fn ada(comment: &str) -> Note {
    Note { by: Some("ada".to_owned()), comment: Some(comment.to_owned()) }
}

impl World {
    /// Makes a request of the engine, and gives the writer the turn that it needs.
    pub fn ask<T>(&mut self, request: impl AsyncFnOnce(Engine) -> T) -> T {
        let mut answer = pin!(request(self.engine.clone()));
        poll(answer.as_mut()).unwrap_or_else(|| {
            self.turn();
            poll(answer).expect("one turn answers a request")
        })
    }

    /// Starts again without the table file.
    pub fn rebuild(&mut self) {
        self.kill();
        self.volume().survey().unwrap();
        self.volume().remove(TableFile::NAME).unwrap();
        self.recover().unwrap();
    }

    pub fn evict_all(&mut self) {
        self.seal();
        while self.reader.evicted_up_to().unwrap() < self.reader.offset().unwrap() {
            self.evict_segment().unwrap();
        }
    }

    fn audit_trail(&self) -> Vec<AuditRecord> {
        self.reader.audit(Span::ALL, &everything()).unwrap().rows.into_iter().map(|row| row.record).collect()
    }
}

fn limit(above: u32) -> RuleOverride {
    let limits = json!({ "above": above }).as_object().unwrap().clone();
    RuleOverride { rule: "hot".to_owned(), sensor: Selector::one("a/temp"), limits, note: ada("runs warm") }
}

fn fragment(name: usize, bytes: usize) -> ConfigFragment {
    ConfigFragment { name: format!("line-{name}"), toml: "#".repeat(bytes), note: ada("") }
}

#[test]
fn overrides_fragments_notes_and_their_trail_outlive_eviction_and_a_rebuild() {
    let mut world = World::started();
    for above in [78, 79] {
        world.ask(async |engine| engine.set_override(limit(above)).await).unwrap();
        world.ask(async |engine| engine.put_fragment(fragment(above as usize, 9)).await).unwrap();
    }
    let mut note = |text: &str| world.ask(async |engine| engine.add_note("a".into(), at(5), text.into(), None).await);
    let (wrong, kept) = (note("wrong").unwrap(), note("bearing replaced").unwrap());
    world.seal();
    world.ask(async |engine| engine.delete_note(wrong.id, ada("")).await).unwrap();
    world.ask(async |engine| engine.delete_fragment("line-78", ada("")).await).unwrap();
    let again = world.ask(async |engine| engine.delete_fragment("line-78", ada("")).await);
    assert!(matches!(again, Err(EditError::NotFound(_))));

    let trail = world.audit_trail();
    assert_eq!((trail.len(), &trail[2].before["above"], &trail[2].after["above"]), (6, &json!(78), &json!(79)));
    assert_eq!(
        (trail[2].action, &trail[2].note, trail[2].time),
        (AuditAction::Override, &ada("runs warm"), at(86_400))
    );
    for event in [World::restart, World::evict_all, World::restart, World::rebuild] {
        event(&mut world);
        assert_eq!(world.audit_trail(), trail);
        assert!(world.reader.overrides().unwrap().into_iter().map(|row| row.record).eq([limit(79)]));
        assert!(world.reader.fragments().unwrap().into_iter().map(|row| row.record).eq([fragment(79, 9)]));
        let notes = world.reader.notes(&Selector::all(), Span::ALL, &everything()).unwrap();
        assert_eq!(notes.rows, std::slice::from_ref(&kept));
    }
}

#[test]
fn a_full_trail_drops_its_oldest_and_says_so_while_fragments_and_notes_are_refused() {
    let mut world = World::started();
    for number in 0..150 {
        let record = AuditRecord::new(AuditAction::Reload, number.to_string(), ada("")).after("x".repeat(16_000));
        world.ask(async |engine| engine.audit(record).await).unwrap();
        if number == 50 {
            world.seal();
        }
    }
    let trail = world.audit_trail();
    assert!((120..135).contains(&trail.len()) && trail.last().unwrap().subject == "149");
    assert!(world.reader.audit(Span::ALL, &everything()).unwrap().complete_from.is_some());
    for event in [World::seal, World::restart, World::rebuild] {
        event(&mut world);
        assert!(world.audit_trail() == trail);
    }

    let mut put = |name, bytes| world.ask(async |engine| engine.put_fragment(fragment(name, bytes)).await);
    assert!(matches!(put(0, 300_000), Err(EditError::Invalid(_))));
    assert!((0..4).chain([0]).all(|name| put(name, 250_000).is_ok()));
    assert!(matches!(put(4, 250_000), Err(EditError::Full(_))));

    let mut note = || world.ask(async |engine| engine.add_note("a".into(), at(0), "\u{1}".repeat(2000), None).await);
    assert!(matches!((0..200).find_map(|_| note().err()), Some(EditError::Full(_))));
}
