//! A server's nodes, and what the store is told of them. They outlive its sessions.
//!
//! A node's index is its handle in the subscription, so nodes are forgotten only between sessions. Since a value holds
//! until the next, each way in which a node can fall silent ends in a bad reading here.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

use millrace_memory::{Memory, Purpose, Reservation};
use millrace_model::{Batch, Meta, Reason, Selector, Tags, Time, check_name, quote};
use millrace_outbox::Outbox;
use millrace_status::{Source, State};
use millrace_store::query::Reader;
use opcua::types::{MonitoredItemNotification, NamespaceMap, NodeId, StatusCode, SubStatusCode};

use crate::ServerSettings;
use crate::browse::{Walk, resolve};
use crate::node::{Listed, Message, Node, Standing};
use crate::settings::{NODES_MAX, parse_node_id};
use crate::value::{self, Shape, Value};

/// Those that are gone included.
const REMEMBERED_MAX: usize = 2 * NODES_MAX;
/// A node with its name, its id and its place in the index.
const NODE_BYTES: usize = 512;

pub struct Nodes {
    pub all: Vec<Node>,
    /// Whether a survey of this session has ended.
    pub is_surveyed: bool,
    /// Whether the last walk could not find or browse something.
    pub is_incomplete: bool,
    by_sensor: HashMap<Arc<str>, usize>,
    prefix: String,
    tags: Tags,
    outbox: Outbox,
    has_recalled: bool,
    memory: Reservation,
}

/// The handle 0 would have the library choose one.
pub fn handle(index: usize) -> u32 {
    index as u32 + 1
}

impl Nodes {
    /// With the nodes that the config lists. The settings have passed their check.
    pub fn new(settings: &ServerSettings, outbox: Outbox, memory: &Memory) -> Nodes {
        let mut nodes = Nodes {
            all: Vec::new(),
            is_surveyed: false,
            is_incomplete: false,
            by_sensor: HashMap::new(),
            prefix: format!("{}/", settings.name),
            tags: settings.tags.clone(),
            outbox,
            has_recalled: false,
            memory: memory.charge(Purpose::Sensors, 0),
        };
        for listed in &settings.nodes {
            let Ok(id) = parse_node_id(&listed.id) else { continue };
            let index = nodes.index_of(&format!("{}{}", nodes.prefix, listed.name));
            let deadband = listed.deadband.map(|deadband| deadband / listed.scale.unwrap_or(1.0).abs());
            let node = &mut nodes.all[index];
            // The server's unit is that of the value before scaling.
            let has_unit = listed.unit.is_some() || listed.scale.is_some() || listed.bias.is_some();
            node.listed = Some(Box::new(Listed { id, deadband, has_unit }));
            node.shape = Shape::of(listed);
            node.unit.clone_from(&listed.unit);
        }
        nodes
    }

    pub fn source(&self) -> &Arc<Source> {
        self.outbox.source()
    }

    fn index_of(&mut self, sensor: &str) -> usize {
        if let Some(&index) = self.by_sensor.get(sensor) {
            return index;
        }
        let sensor = Arc::<str>::from(sensor);
        self.by_sensor.insert(sensor.clone(), self.all.len());
        self.all.push(Node::new(sensor));
        self.memory.resize(self.all.len() * NODE_BYTES);
        self.all.len() - 1
    }

    /// Learns of the sensors from before the start, whose values would otherwise hold for ever after a crash.
    ///
    /// It does so once, as soon as the store is open.
    pub fn recall(&mut self, reader: &Reader) {
        if self.has_recalled {
            return;
        }
        let Ok(latest) = reader.latest(&Selector::one(format!("{}*", self.prefix))) else { return };
        self.has_recalled = true;
        for row in latest.rows {
            let reporting = row.sensor.meta.reporting;
            let is_bad = row.reading.quality.is_bad();
            let is_known = self.by_sensor.contains_key(&row.sensor.name);
            let was_subscribed = reporting.on_change && reporting.poll_interval.is_none() && !row.sensor.feature;
            // Those that are bad already may be long gone, and must leave room for the nodes of today.
            let has_room = self.all.len() < if is_bad { NODES_MAX } else { REMEMBERED_MAX };
            if is_known || (was_subscribed && has_room) {
                let index = self.index_of(&row.sensor.name);
                self.all[index].recall(row.reading.time, row.reading.quality.reason().filter(|_| is_bad));
            }
        }
    }

    /// Makes one message of what `fill` adds, and posts it.
    fn say(&mut self, fill: impl FnOnce(&mut Message<'_>, &mut [Node], &Source)) {
        let tags = self.tags.pairs();
        let mut message = Message { batch: Batch::new(), tags, now: Time::now(), redated: 0 };
        message.batch.received = Some(Instant::now());
        fill(&mut message, &mut self.all, self.outbox.source());
        self.outbox.source().count("redated", message.redated);
        if !message.batch.is_empty() || message.batch.receipt.rejected > 0 {
            self.outbox.post(message.batch);
        }
    }

    /// Says every value again if the store has lost a message, since the server will not.
    fn make_up_for_losses(&mut self) {
        if self.outbox.take_loss() {
            self.say(|message, nodes, _| nodes.iter_mut().for_each(|node| message.repeat(node)));
        }
    }

    /// Ends a session: every node that is not bad already becomes so.
    pub fn mark_down(&mut self, reason: Reason) {
        self.make_up_for_losses();
        self.is_surveyed = false;
        self.say(|message, nodes, _| {
            for node in nodes {
                if !node.is_bad() && (node.has_reported() || node.listed.is_some()) {
                    message.add(node, Value::Bad(reason), None);
                }
                node.item = None;
                if !matches!(node.standing, Standing::Undecodable | Standing::Gone) {
                    node.standing = Standing::Wanted;
                }
            }
        });
        if self.all.len() >= REMEMBERED_MAX {
            self.all.retain(|node| node.standing != Standing::Gone);
            self.by_sensor = self.all.iter().enumerate().map(|(index, node)| (node.sensor.clone(), index)).collect();
        }
    }

    /// Takes the changes of one answer to a publish request. A keep-alive has none.
    pub fn notify(&mut self, changes: &[MonitoredItemNotification]) {
        self.make_up_for_losses();
        self.source().saw(1, 0);
        self.say(|message, nodes, source| {
            for change in changes {
                let node = (change.client_handle as usize).checked_sub(1).and_then(|index| nodes.get_mut(index));
                match node {
                    // Its item is about to be deleted.
                    Some(node) if !matches!(node.standing, Standing::Monitored | Standing::Missing) => {}
                    Some(node) => take_change(node, change, message, source),
                    None => message.batch.reject(None, "a change of an item that was never made"),
                }
            }
        });
        self.show_state();
    }

    /// Gives each of the nodes a bad reading, or skips it, because the server answered with that status.
    pub fn refuse(&mut self, refused: &[(usize, StatusCode)]) {
        self.say(|message, nodes, source| {
            for &(index, status) in refused {
                let node = &mut nodes[index];
                let is_closed =
                    matches!(status.sub_code(), SubStatusCode::BadNotReadable | SubStatusCode::BadUserAccessDenied);
                if is_closed && node.listed.is_none() {
                    reject(node, &format!("the server does not let it be read: {status}"), message, source);
                    continue;
                }
                node.standing = Standing::Missing;
                mark_bad(node, Reason::Refused, status, None, message, source);
            }
        });
    }

    /// The nodes that have an id and such a standing.
    pub fn select(&self, wanted: impl Fn(&Node) -> bool) -> (Vec<usize>, Vec<NodeId>) {
        let selected = self.all.iter().enumerate().filter(|(_, node)| wanted(node));
        selected.filter_map(|(index, node)| Some((index, node.id.clone()?))).unzip()
    }

    /// Notes whether each of the nodes can be decoded.
    pub fn judge_decoding(&mut self, verdicts: impl Iterator<Item = (usize, bool)>) {
        self.say(|message, nodes, source| {
            for (index, is_decodable) in verdicts {
                let node = &mut nodes[index];
                if !is_decodable {
                    node.standing = Standing::Undecodable;
                    let why = "its value cannot be decoded: text that is not UTF-8, or too long an array";
                    mark_bad(node, Reason::Corrupt, why, None, message, source);
                } else if node.standing == Standing::Undecodable {
                    node.standing = Standing::Wanted;
                }
            }
        });
    }

    /// Gives each node the id that it has on the server: the listed ones by the namespaces, the others by the walk.
    pub fn place(&mut self, namespaces: &NamespaceMap, walk: Walk) {
        let resolved = |node: &Node| resolve(&node.listed.as_ref()?.id, namespaces);
        let mut ids = Vec::from_iter(self.all.iter().map(resolved));
        let listed_ids: HashSet<NodeId> = ids.iter().flatten().cloned().collect();
        let mut problems = walk.problems;
        for place in walk.places.into_iter().filter(|place| place.is_variable && !listed_ids.contains(&place.id)) {
            let name = place.path.replace(|letter: char| letter.is_control() || letter == '*', "_");
            let sensor = format!("{}{name}", self.prefix);
            if let Err(error) = check_name(&sensor) {
                problems.push(format!("{} is not read: {error}", place.id));
                continue;
            }
            if self.all.len() >= REMEMBERED_MAX && !self.by_sensor.contains_key(sensor.as_str()) {
                problems.push(format!("{} is not read in this session: too many nodes have come and gone", place.id));
                continue;
            }
            let index = self.index_of(&sensor);
            ids.resize(self.all.len(), None);
            if ids[index].is_some() || self.all[index].listed.is_some() {
                problems.push(format!("{} is not read: another node is named {}", place.id, quote(&sensor)));
                continue;
            }
            ids[index] = Some(place.id);
        }
        self.is_incomplete = !problems.is_empty();
        problems.iter().for_each(|problem| self.source().error(problem));
        self.say(|message, nodes, source| {
            for (node, id) in nodes.iter_mut().zip(ids) {
                move_to(node, id, message, source);
            }
        });
    }

    /// Takes the units that the server gives the nodes.
    pub fn label(&mut self, units: impl Iterator<Item = (usize, Option<String>)>) {
        for (index, unit) in units {
            let node = &mut self.all[index];
            if node.listed.as_ref().is_none_or(|listed| !listed.has_unit) {
                // A flaw in the unit must not cost the readings.
                node.unit = unit.filter(|unit| unit.len() <= Meta::TEXT_BYTES_MAX);
            }
        }
    }

    pub fn show_state(&self) {
        if !self.is_surveyed {
            return;
        }
        let count = |wanted: &dyn Fn(&Node) -> bool| self.all.iter().filter(|node| wanted(node)).count() as u64;
        let monitored = count(&|node| node.standing == Standing::Monitored);
        let bad = count(&|node| node.standing == Standing::Monitored && node.is_bad());
        let missing = count(&|node| matches!(node.standing, Standing::Missing | Standing::Undecodable));
        let source = self.source();
        source.gauge("nodes", monitored);
        source.gauge("nodes_bad", bad);
        source.gauge("nodes_missing", missing);
        source.gauge("nodes_skipped", count(&|node| node.standing == Standing::Skipped));
        if missing > 0 || self.is_incomplete {
            // The last error says which node or path it is.
            source.set_state(State::Degraded);
        } else if monitored == 0 {
            source.degrade("browsing finds no variable that a sensor can hold");
        } else if bad == monitored {
            source.degrade("it answers, but no node has a good value");
        } else {
            source.set_state(State::Up);
        }
    }
}

fn take_change(node: &mut Node, change: &MonitoredItemNotification, message: &mut Message<'_>, source: &Source) {
    let status = change.value.status.unwrap_or(StatusCode::Good);
    if status.overflow() {
        source.count("overflows", 1);
    }
    // Some servers give a node that is made anew none of its old items, so it is asked for again.
    let has_vanished = status.sub_code() == SubStatusCode::BadNodeIdUnknown;
    node.standing = if has_vanished { Standing::Missing } else { Standing::Monitored };
    let time = value::time(&change.value);
    match node.shape.read(&change.value) {
        Ok(Value::Bad(Reason::Null)) => mark_bad(node, Reason::Null, "it has no value", time, message, source),
        Ok(Value::Bad(Reason::Invalid)) => {
            mark_bad(node, Reason::Invalid, "its text is over 1 KiB", time, message, source)
        }
        Ok(Value::Bad(reason)) => mark_bad(node, reason, status, time, message, source),
        Ok(value) => message.add(node, value, time),
        Err(why) => reject(node, &why, message, source),
    }
}

fn mark_bad(
    node: &mut Node,
    reason: Reason,
    why: impl std::fmt::Display,
    time: Option<Time>,
    message: &mut Message<'_>,
    source: &Source,
) {
    let before = message.batch.len();
    message.add(node, Value::Bad(reason), time);
    if message.batch.len() > before {
        source.error(format_args!("{}: {why}", node.sensor));
    }
}

/// Counts and lists a value that no sensor can hold. A node that nobody asked for by name is then left alone.
fn reject(node: &mut Node, why: &str, message: &mut Message<'_>, source: &Source) {
    let id = node.id.as_ref().map(NodeId::to_string).unwrap_or_default();
    source.show_rejected(&node.sensor, id.as_bytes(), why);
    message.batch.reject(None, why);
    if node.listed.is_none() {
        node.standing = Standing::Skipped;
    }
    if node.listed.is_some() || node.has_reported() {
        mark_bad(node, Reason::Invalid, why, None, message, source);
    }
}

fn move_to(node: &mut Node, id: Option<NodeId>, message: &mut Message<'_>, source: &Source) {
    if id.is_some() {
        if node.id != id || node.standing == Standing::Gone {
            node.standing = Standing::Wanted;
        }
    } else if node.listed.is_some() {
        node.standing = Standing::Missing;
        mark_bad(node, Reason::Refused, "the server has no such namespace", None, message, source);
    } else {
        node.standing = Standing::Gone;
        if node.has_reported() && !node.is_bad() {
            mark_bad(node, Reason::Offline, "it is no longer found", None, message, source);
        }
    }
    node.id = id;
}
