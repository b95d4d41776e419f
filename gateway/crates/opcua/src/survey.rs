//! Keeps a subscription's monitored items in line with the config and with what the server has.
//!
//! A download to a PLC adds, removes and replaces nodes under a live session, and not every server says so. The whole
//! survey is therefore repeated at each `rescan`, and what is missing is asked for more often.

use std::time::Duration;

use futures_util::FutureExt;
use opcua::client::UARequest;
use opcua::client::services::{CreateMonitoredItems, DeleteMonitoredItems};
use opcua::types::{
    AttributeId, DataChangeFilter, DataChangeTrigger, DeadbandType, ExtensionObject, MonitoredItemCreateRequest,
    MonitoringMode, MonitoringParameters, NodeId, ReadValueId, SubStatusCode, TimestampsToReturn,
};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::browse::{self, DEPTH_MAX, Reach};
use crate::connection::{Connection, Connector};
use crate::node::{Node, Standing};
use crate::nodes::{Nodes, handle};
use crate::settings::NODES_MAX;
use crate::{ClientError, ServerSettings};

const RETRY_INTERVAL: Duration = Duration::from_secs(5);
/// A server that is starting may answer before it has built its nodes, so an incomplete walk is repeated this soon.
const REWALK_FIRST: Duration = Duration::from_secs(5);
/// Servers that report each write, and do not sample, need room for several changes in one interval.
const QUEUE_SIZE_MIN: u32 = 10;
const QUEUE_SIZE_MAX: u32 = 1000;

pub struct Survey<'a> {
    pub settings: &'a ServerSettings,
    pub connector: &'a Connector,
    pub connection: &'a Connection,
    pub subscription_id: u32,
    pub nodes: &'a Mutex<Nodes>,
    pub reads_units: bool,
}

impl Survey<'_> {
    /// Runs until a request fails.
    pub async fn run(&self) -> Result<std::convert::Infallible, ClientError> {
        let rescan = self.settings.rescan.0;
        let mut rewalk = REWALK_FIRST;
        let mut rescan_at = Instant::now();
        loop {
            if Instant::now() >= rescan_at {
                self.rescan().await?;
                let is_incomplete = self.nodes.lock().is_incomplete;
                rescan_at = Instant::now() + if is_incomplete { rewalk.min(rescan) } else { rescan };
                rewalk = if is_incomplete { (rewalk * 2).min(rescan) } else { REWALK_FIRST };
            }
            self.delete_items().await?;
            self.create_items().await?;
            {
                let mut nodes = self.nodes.lock();
                nodes.is_surveyed = true;
                nodes.show_state();
            }
            sleep(RETRY_INTERVAL.min(rescan)).await;
        }
    }

    async fn rescan(&self) -> Result<(), ClientError> {
        let namespaces = browse::namespaces(self.connection).await?;
        let reach = Reach { depth: DEPTH_MAX, variables: NODES_MAX - self.settings.nodes.len() };
        let walk = browse::walk(self.connection, &self.settings.browse, &namespaces, reach).await?;
        self.nodes.lock().place(&namespaces, walk);

        // The walk has shown which of its own nodes still exist. The listed ones are asked.
        let is_listed = |node: &Node| node.listed.is_some() && node.standing == Standing::Monitored;
        let (indexes, ids) = self.nodes.lock().select(is_listed);
        let classes = self.connection.read(&ids, AttributeId::NodeClass).await?;
        let statuses = indexes.into_iter().zip(classes).filter_map(|(index, class)| Some((index, class.status?)));
        let vanished =
            Vec::from_iter(statuses.filter(|(_, status)| status.sub_code() == SubStatusCode::BadNodeIdUnknown));
        self.nodes.lock().refuse(&vanished);

        let is_surveyed = self.nodes.lock().is_surveyed;
        if is_surveyed {
            // A server may have no session to spare for this, which is no reason to give up the one that works.
            let _ = find_undecodable(self.connector, self.nodes, |node| node.standing == Standing::Undecodable).await;
        }
        Ok(())
    }

    /// Those of the nodes that are not to be monitored any more, or are to be monitored afresh.
    async fn delete_items(&self) -> Result<(), ClientError> {
        let mut items = Vec::new();
        for node in self.nodes.lock().all.iter_mut().filter(|node| node.standing != Standing::Monitored) {
            items.extend(node.item.take());
        }
        let (session, subscription_id) = (&*self.connection.session, self.subscription_id);
        let delete = |items: Vec<u32>| async move {
            let answer = DeleteMonitoredItems::new(subscription_id, session)
                .items_to_delete(items)
                .send(session.channel())
                .await?;
            Ok(answer.results.unwrap_or_default())
        };
        self.connection.ask_all(&items, delete).await.map(drop)
    }

    async fn create_items(&self) -> Result<(), ClientError> {
        let is_due = |node: &Node| matches!(node.standing, Standing::Wanted | Standing::Missing) && node.item.is_none();
        let (indexes, ids) = self.nodes.lock().select(is_due);
        if self.reads_units {
            let units = browse::units(self.connection, &ids).await?;
            self.nodes.lock().label(indexes.iter().copied().zip(units));
        }
        let mut requests = Vec::new();
        for (&index, id) in indexes.iter().zip(ids) {
            let node = &mut self.nodes.lock().all[index];
            // Its first value may come before the answer to this request.
            if node.standing == Standing::Wanted {
                node.standing = Standing::Monitored;
            }
            node.awaits_first = true;
            requests.push(self.request(index, id, node));
        }
        let (session, subscription_id) = (&*self.connection.session, self.subscription_id);
        let create = |items: Vec<MonitoredItemCreateRequest>| async move {
            let request =
                CreateMonitoredItems::new(subscription_id, session).timestamps_to_return(TimestampsToReturn::Both);
            // Unboxed, the compiler cannot prove that this future is `Send`.
            Ok(request.items_to_create(items).send(session.channel()).boxed().await?.results)
        };
        let created = self.connection.ask_all(&requests, create).await?;

        let mut nodes = self.nodes.lock();
        let mut refused = Vec::new();
        for (index, created) in indexes.into_iter().zip(created) {
            let node = &mut nodes.all[index];
            if created.result.status_code.is_bad() {
                refused.push((index, created.result.status_code));
                continue;
            }
            node.item = Some(created.result.monitored_item_id);
            // One that has just been reported as unknown again stays missing.
            if node.standing == Standing::Missing && node.awaits_first {
                node.standing = Standing::Monitored;
            }
        }
        nodes.refuse(&refused);
        Ok(())
    }

    fn request(&self, index: usize, id: NodeId, node: &Node) -> MonitoredItemCreateRequest {
        let interval = self.settings.interval.0;
        let sampling = self.settings.sampling.map_or(interval, |sampling| sampling.0);
        // Twice what one interval can bring, in case a publish request is late.
        let queue_size = ((2.0 * interval.div_duration_f64(sampling)) as u32).clamp(QUEUE_SIZE_MIN, QUEUE_SIZE_MAX);
        let deadband = node.listed.as_ref().and_then(|listed| listed.deadband).filter(|&deadband| deadband > 0.0);
        let filter = deadband.map_or_else(ExtensionObject::null, |deadband_value| {
            let deadband_type = DeadbandType::Absolute as u32;
            ExtensionObject::new(DataChangeFilter {
                trigger: DataChangeTrigger::StatusValue,
                deadband_type,
                deadband_value,
            })
        });
        MonitoredItemCreateRequest {
            item_to_monitor: ReadValueId::new(id, AttributeId::Value),
            monitoring_mode: MonitoringMode::Reporting,
            requested_parameters: MonitoringParameters {
                client_handle: handle(index),
                sampling_interval: sampling.as_secs_f64() * 1e3,
                filter,
                queue_size,
                discard_oldest: true,
            },
        }
    }
}

/// Reads the suspects, sets aside those whose values cannot be decoded, and takes back those whose values can.
pub async fn find_undecodable(
    connector: &Connector,
    nodes: &Mutex<Nodes>,
    is_suspect: fn(&Node) -> bool,
) -> Result<(), ClientError> {
    let (indexes, ids) = nodes.lock().select(is_suspect);
    let values = connector.read_with_care(&ids).await?;
    nodes.lock().judge_decoding(indexes.into_iter().zip(values.iter().map(Option::is_some)));
    Ok(())
}
