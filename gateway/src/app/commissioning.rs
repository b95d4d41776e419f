//! Answers what the API asks about the config and about devices.
//!
//! Changes go to the main loop, which makes them one at a time. All else reads the config in force and needs no turn.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use millrace_http::{
    ApiError, Commissioning, ConfigInForce, FragmentChange, FragmentChanged, MapPreview, MapTrial, ModbusProbe,
    OpcuaProbe,
};
use millrace_model::Note;
use millrace_store::engine::StoreError;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};

use super::probes;
use crate::config::Assembly;

pub(super) enum Request {
    Reload(Note, oneshot::Sender<Result<(), String>>),
    Fragment(FragmentChange, oneshot::Sender<Result<FragmentChanged, ApiError>>),
}

/// The config in force. Clones share it, and only the main loop sets it.
#[derive(Clone)]
pub(super) struct InForce(Arc<Mutex<Arc<Assembly>>>);

impl InForce {
    pub fn new(assembly: Assembly) -> InForce {
        InForce(Arc::new(Mutex::new(Arc::new(assembly))))
    }

    pub fn get(&self) -> Arc<Assembly> {
        self.0.lock().clone()
    }

    pub fn set(&self, assembly: Assembly) {
        *self.0.lock() = Arc::new(assembly);
    }
}

pub(super) struct Commissioner {
    pub requester: mpsc::Sender<Request>,
    pub in_force: InForce,
}

impl Commissioner {
    async fn ask<T>(&self, request: impl FnOnce(oneshot::Sender<T>) -> Request) -> Result<T, StoreError> {
        let (reply, answer) = oneshot::channel();
        self.requester.send(request(reply)).await.map_err(|_| StoreError::Stopped)?;
        answer.await.map_err(|_| StoreError::Stopped)
    }
}

impl Commissioning for Commissioner {
    fn reload(&self, author: Note) -> BoxFuture<'_, Result<(), ApiError>> {
        async move { self.ask(|reply| Request::Reload(author, reply)).await?.map_err(ApiError::bad_config) }.boxed()
    }

    fn change_fragment(&self, change: FragmentChange) -> BoxFuture<'_, Result<FragmentChanged, ApiError>> {
        async move { self.ask(|reply| Request::Fragment(change, reply)).await? }.boxed()
    }

    fn config_in_force(&self) -> ConfigInForce {
        self.in_force.get().describe()
    }

    fn probe_modbus(&self, probe: ModbusProbe) -> BoxFuture<'_, Result<Value, ApiError>> {
        probes::modbus(probe, self.in_force.get().config.clone()).boxed()
    }

    fn probe_opcua(&self, probe: OpcuaProbe) -> BoxFuture<'_, Result<Value, ApiError>> {
        probes::opcua(probe, self.in_force.get().files.clone()).boxed()
    }

    fn preview_map(&self, trial: &MapTrial, payload: &[u8]) -> Result<MapPreview, ApiError> {
        probes::preview_map(trial, payload, &self.in_force.get())
    }
}
