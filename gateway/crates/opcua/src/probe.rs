//! Browses a server once and lists its variables with their values, for whoever is about to write the config.

use std::fmt;
use std::path::Path;

use millrace_model::text::printable;
use millrace_model::{Quality, Reason, Time};
use opcua::types::{DataValue, NodeId, StatusCode, Variant};
use serde::Serialize;

use crate::browse::{self, DEPTH_MAX, Place, Reach, Walk};
use crate::connection::{Connection, Connector};
use crate::settings::NODES_MAX;
use crate::value::{self, Shape, Value};
use crate::{ClientError, ServerSettings, security};

#[derive(Clone, Debug)]
pub struct ProbeQuery {
    /// A path such as `Objects/Line1`, or a node id.
    pub start: String,
    /// How many levels to go down. `None` is all.
    pub depth: Option<usize>,
    pub variables_max: usize,
}

/// What a server offers. It prints as a table.
#[derive(Clone, Debug, Serialize)]
pub struct Listing {
    pub endpoints: Vec<String>,
    /// Of the server's certificate, for `trust`.
    pub thumbprint: Option<String>,
    /// In order of path.
    pub nodes: Vec<ListedNode>,
    /// What could not be browsed, or was left out for the limit.
    pub problems: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct ListedNode {
    /// With the server's name before it, this is the sensor that `browse` would make.
    pub path: String,
    pub id: String,
    /// Otherwise it is an object, such as a folder.
    pub is_variable: bool,
    /// The value's type, such as `Double` or `Int16[512]`.
    #[serde(rename = "type")]
    pub kind: Option<String>,
    pub value: Option<f64>,
    pub text: Option<String>,
    pub unit: Option<String>,
    pub time: Option<Time>,
    /// Why it would give no good reading as it is.
    pub remark: Option<String>,
}

/// `folder` holds the gateway's certificate. The settings have passed [`ServerSettings::check_connection`].
pub async fn probe(settings: &ServerSettings, folder: &Path, query: &ProbeQuery) -> Result<Listing, ClientError> {
    let connector = Connector::discover(settings, folder).await?;
    let connection = connector.connect().await?;
    let explored = explore(&connection, query).await;
    connection.close().await;
    let (walk, ids, units) = explored?;
    let mut values = connector.read_with_care(&ids).await?.into_iter();
    let mut units = units.into_iter();
    let mut nodes = Vec::new();
    for Place { id, path, is_variable } in walk.places {
        let mut node = ListedNode { path, id: id.to_string(), is_variable, ..ListedNode::default() };
        if is_variable {
            node.unit = units.next().flatten();
            node.show(values.next().flatten());
        }
        nodes.push(node);
    }
    nodes.sort_by(|one, other| one.path.split('/').cmp(other.path.split('/')));
    let endpoints = connector.offered.iter().map(security::describe).collect();
    let thumbprint = connector.offered.iter().find_map(security::thumbprint);
    Ok(Listing { endpoints, thumbprint, nodes, problems: walk.problems })
}

/// The walk, and the ids and units of its variables.
async fn explore(
    connection: &Connection,
    query: &ProbeQuery,
) -> Result<(Walk, Vec<NodeId>, Vec<Option<String>>), ClientError> {
    let namespaces = browse::namespaces(connection).await?;
    let reach =
        Reach { depth: query.depth.unwrap_or(DEPTH_MAX).min(DEPTH_MAX), variables: query.variables_max.min(NODES_MAX) };
    let mut walk = browse::walk(connection, std::slice::from_ref(&query.start), &namespaces, reach).await?;
    if walk.places.is_empty() {
        return Err(ClientError::Setup(walk.problems.join("; ")));
    }
    let ids = Vec::from_iter(walk.places.iter().filter(|place| place.is_variable).map(|place| place.id.clone()));
    let units = browse::units(connection, &ids).await.unwrap_or_else(|error| {
        walk.problems.push(error.to_string());
        Vec::new()
    });
    Ok((walk, ids, units))
}

impl ListedNode {
    fn show(&mut self, data: Option<DataValue>) {
        let Some(data) = data else {
            self.remark = Some("its value cannot be decoded".to_owned());
            return;
        };
        let status = data.status.unwrap_or(StatusCode::Good);
        self.time = value::time(&data);
        self.kind = data.value.as_ref().and_then(type_name);
        self.remark = (value::quality(status) != Quality::Good).then(|| status.to_string());
        match Shape::PLAIN.read(&data) {
            Ok(Value::Number(number, _)) => self.value = Some(number),
            Ok(Value::Text(text, _)) => self.text = Some(text),
            Ok(Value::Bad(Reason::Null)) => self.remark = Some("it has no value".to_owned()),
            Ok(Value::Bad(Reason::Invalid)) => self.remark = Some("its text is over 1 KiB".to_owned()),
            Ok(Value::Bad(_) | Value::Waveform(_)) => {}
            Err(why) => self.remark = Some(why),
        }
    }

    fn columns(&self) -> [String; 4] {
        let value = self.value.map(|number| number.to_string()).or(self.text.as_deref().map(millrace_model::quote));
        let remark = self.remark.as_ref().map(|remark| format!("({remark})"));
        let value = Vec::from_iter([value, self.unit.clone(), remark].into_iter().flatten()).join(" ");
        let path = if self.is_variable { self.path.clone() } else { format!("{}/", self.path) };
        [path, self.id.clone(), self.kind.clone().unwrap_or_default(), value]
            .map(|cell| millrace_model::text::cleaned(&cell).into_owned())
    }
}

fn type_name(variant: &Variant) -> Option<String> {
    match variant {
        Variant::Array(array) => Some(format!("{:?}[{}]", array.value_type, array.values.len())),
        scalar => scalar.scalar_type_id().map(|kind| format!("{kind:?}")),
    }
}

impl fmt::Display for Listing {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "endpoints: {}", self.endpoints.join(", "))?;
        if let Some(thumbprint) = &self.thumbprint {
            writeln!(out, "thumbprint: {thumbprint}")?;
        }
        let mut rows = vec![["path", "id", "type", "value"].map(String::from)];
        rows.extend(self.nodes.iter().filter(|node| !node.path.is_empty()).map(ListedNode::columns));
        // One long name must not push every row off the screen.
        let widest = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(60);
        let [paths, ids, kinds] = [0, 1, 2].map(widest);
        writeln!(out)?;
        for [path, id, kind, value] in &rows {
            writeln!(out, "{}", format!("{path:paths$}  {id:ids$}  {kind:kinds$}  {value}").trim_end())?;
        }
        self.problems.iter().try_for_each(|problem| writeln!(out, "note: {}", printable(problem)))
    }
}
