//! Finds the variables below a node, and their units.
//!
//! The address space is a graph. It is walked level by level and in order of name, so a variable that two paths lead to
//! always gets the same one of them: the shortest.

use std::collections::HashSet;

use millrace_model::quote;
use opcua::types::{
    AttributeId, BrowseDescription, BrowseDirection, BrowsePath, BrowseResult, BrowseResultMask, EUInformation,
    ExpandedNodeId, NamespaceMap, NodeClass, NodeId, ObjectId, QualifiedName, ReferenceDescription, ReferenceTypeId,
    RelativePath, RelativePathElement, StatusCode, SubStatusCode, Variant,
};

use crate::ClientError;
use crate::connection::Connection;
use crate::settings::parse_node_id;

pub const DEPTH_MAX: usize = 32;
/// Objects and variables that one walk may meet.
const VISITED_MAX: usize = 200_000;
const REFERENCES_PER_ANSWER: u32 = 1000;
/// Servers have only a few continuation points, so that many are browsed at once.
const NODES_PER_BROWSE: usize = 100;

#[derive(Clone, Debug)]
pub struct Place {
    pub id: NodeId,
    /// Browse names, joined by `/`. It starts below `Objects`, or with the name of a node that was given by its id.
    pub path: String,
    pub is_variable: bool,
}

impl Place {
    fn child(&self, reference: &ReferenceDescription) -> Place {
        let name = reference.browse_name.name.as_ref();
        let id = reference.node_id.node_id.clone();
        let path = match self.path.as_str() {
            _ if id == ObjectId::ObjectsFolder => String::new(),
            "" => name.to_owned(),
            path => format!("{path}/{name}"),
        };
        Place { id, path, is_variable: reference.node_class == NodeClass::Variable }
    }
}

/// What a walk has found, in order of depth.
#[derive(Default)]
pub struct Walk {
    pub places: Vec<Place>,
    /// What could not be found or browsed, in words.
    pub problems: Vec<String>,
    visited: HashSet<NodeId>,
}

/// How far a walk goes.
#[derive(Clone, Copy)]
pub struct Reach {
    pub depth: usize,
    pub variables: usize,
}

/// A node id from the config, on this server. `None` if the server lacks its namespace.
pub fn resolve(id: &ExpandedNodeId, namespaces: &NamespaceMap) -> Option<NodeId> {
    id.try_resolve(namespaces).map(|id| id.into_owned())
}

pub async fn namespaces(connection: &Connection) -> Result<NamespaceMap, ClientError> {
    let id: NodeId = opcua::types::VariableId::Server_NamespaceArray.into();
    let value = connection.read(&[id], AttributeId::Value).await?.remove(0).value;
    let uris = value.as_ref().and_then(Variant::as_array);
    Ok(uris.and_then(|uris| NamespaceMap::new_from_variant_array(uris).ok()).unwrap_or_else(NamespaceMap::new))
}

/// Walks down from each start, which is a path such as `Objects/Line1` or a node id.
pub async fn walk(
    connection: &Connection,
    starts: &[String],
    namespaces: &NamespaceMap,
    reach: Reach,
) -> Result<Walk, ClientError> {
    let mut walk = Walk::default();
    for start in starts {
        match find(connection, start, namespaces).await? {
            Ok(place) => walk.visit(place),
            Err(why) => walk.problems.push(format!("cannot browse {}: {why}", quote(start))),
        }
    }
    let mut level = 0..walk.places.len();
    let mut variables = walk.places.iter().filter(|place| place.is_variable).count();
    for _ in 0..reach.depth {
        let parents = walk.places[level.clone()].to_vec();
        for parents in parents.chunks(NODES_PER_BROWSE) {
            for (parent, children) in parents.iter().zip(children(connection, parents).await?) {
                let children = children.unwrap_or_else(|status| {
                    walk.problems.push(format!("cannot browse {}: {status}", quote(&parent.path)));
                    Vec::new()
                });
                for child in children.iter().filter(|child| is_of_the_plant(parent, child)) {
                    let child = parent.child(child);
                    variables += usize::from(child.is_variable && !walk.visited.contains(&child.id));
                    if variables > reach.variables || walk.visited.len() >= VISITED_MAX {
                        let limits = format!("{} variables or {VISITED_MAX} nodes", reach.variables);
                        walk.problems.push(format!("browsing stopped at {}, after {limits}", quote(&child.path)));
                        return Ok(walk);
                    }
                    walk.visit(child);
                }
            }
        }
        level = level.end..walk.places.len();
    }
    if reach.depth == DEPTH_MAX && !level.is_empty() {
        walk.problems.push(format!("browsing stopped {DEPTH_MAX} levels down"));
    }
    Ok(walk)
}

impl Walk {
    fn visit(&mut self, place: Place) {
        let is_new = self.visited.insert(place.id.clone());
        if is_new {
            self.places.push(place);
        }
    }
}

/// Leaves out what describes a variable, such as its unit, and what the standard puts into `Objects`, such as `Server`.
fn is_of_the_plant(parent: &Place, child: &ReferenceDescription) -> bool {
    let describes_variable = parent.is_variable && child.reference_type_id == ReferenceTypeId::HasProperty;
    let is_standard = parent.id == ObjectId::ObjectsFolder && child.node_id.node_id.namespace == 0;
    !describes_variable && !is_standard
}

/// The inner error says why the server has no such place.
async fn find(
    connection: &Connection,
    start: &str,
    namespaces: &NamespaceMap,
) -> Result<Result<Place, String>, ClientError> {
    if let Ok(id) = parse_node_id(start) {
        let Some(id) = resolve(&id, namespaces) else { return Ok(Err("the server has no such namespace".to_owned())) };
        let name = connection.read(std::slice::from_ref(&id), AttributeId::BrowseName).await?.remove(0).value;
        let class = connection.read(std::slice::from_ref(&id), AttributeId::NodeClass).await?.remove(0).value;
        let Some(Variant::QualifiedName(name)) = name else { return Ok(Err("the server has no such node".to_owned())) };
        let path = if id == ObjectId::ObjectsFolder { String::new() } else { name.name.as_ref().to_owned() };
        return Ok(Ok(Place { id, path, is_variable: class == Some(Variant::Int32(NodeClass::Variable as i32)) }));
    }
    // The way to `Objects` is fixed, and may be left out.
    let mut place = Place { id: ObjectId::ObjectsFolder.into(), path: String::new(), is_variable: false };
    let names = Vec::from_iter(start.split('/').filter(|name| !name.is_empty()));
    for &name in names.strip_prefix(&["Objects"]).unwrap_or(&names) {
        let children = match children(connection, std::slice::from_ref(&place)).await?.remove(0) {
            Ok(children) => children,
            Err(status) => return Ok(Err(status.to_string())),
        };
        let Some(child) = children.iter().find(|child| child.browse_name.name.as_ref() == name) else {
            let known = Vec::from_iter(children.iter().take(10).map(|child| child.browse_name.name.as_ref()));
            return Ok(Err(format!("there is no {} among {}", quote(name), quote(&known.join(", ")))));
        };
        place = place.child(child);
    }
    Ok(Ok(place))
}

type Children = Result<Vec<ReferenceDescription>, StatusCode>;

/// The objects and variables right below each parent, in order of name.
async fn children(connection: &Connection, parents: &[Place]) -> Result<Vec<Children>, ClientError> {
    let session = &*connection.session;
    let browse =
        |wanted: Vec<BrowseDescription>| async move { session.browse(&wanted, REFERENCES_PER_ANSWER, None).await };
    let wanted = Vec::from_iter(parents.iter().map(|parent| BrowseDescription {
        node_id: parent.id.clone(),
        browse_direction: BrowseDirection::Forward,
        reference_type_id: ReferenceTypeId::HierarchicalReferences.into(),
        include_subtypes: true,
        node_class_mask: NodeClass::Object as u32 | NodeClass::Variable as u32,
        result_mask: BrowseResultMask::All as u32,
    }));
    let mut all = Vec::new();
    for first in connection.ask_all(&wanted, browse).await? {
        all.push(read_on(connection, first).await?);
    }
    // The continuation points are free again, so those that got none can have one each.
    for (index, children) in all.iter_mut().enumerate() {
        if children.as_ref().is_err_and(|status| status.sub_code() == SubStatusCode::BadNoContinuationPoints) {
            let first = connection.ask_all(&wanted[index..=index], browse).await?.remove(0);
            *children = read_on(connection, first).await?;
        }
    }
    Ok(all)
}

async fn read_on(connection: &Connection, mut result: BrowseResult) -> Result<Children, ClientError> {
    let mut references = Vec::new();
    // A server that never comes to an end must not hold the walk for ever.
    for _ in 0..VISITED_MAX {
        if result.status_code.is_bad() {
            return Ok(Err(result.status_code));
        }
        references.extend(result.references.unwrap_or_default());
        if result.continuation_point.is_null_or_empty() || references.len() > VISITED_MAX {
            break;
        }
        let next = connection.ask(connection.session.browse_next(false, &[result.continuation_point])).await?;
        result = next.into_iter().next().unwrap_or_default();
    }
    references.retain(|reference| reference.node_id.server_index == 0);
    references.sort_by_cached_key(|it| (it.browse_name.name.as_ref().to_owned(), it.browse_name.namespace_index));
    Ok(Ok(references))
}

/// The unit of each variable that has the property `EngineeringUnits`.
pub async fn units(connection: &Connection, ids: &[NodeId]) -> Result<Vec<Option<String>>, ClientError> {
    let step = RelativePathElement {
        reference_type_id: ReferenceTypeId::HasProperty.into(),
        is_inverse: false,
        include_subtypes: true,
        target_name: QualifiedName::new(0, "EngineeringUnits"),
    };
    let relative_path = RelativePath { elements: Some(vec![step]) };
    let paths = Vec::from_iter(
        ids.iter().map(|id| BrowsePath { starting_node: id.clone(), relative_path: relative_path.clone() }),
    );
    let session = &*connection.session;
    let found =
        connection.ask_all(&paths, |paths| async move { session.translate_browse_paths_to_node_ids(&paths).await });
    let found = match found.await {
        Err(error) if error.code() == Some(SubStatusCode::BadServiceUnsupported) => Vec::new(),
        found => found?,
    };
    let mut owners = Vec::new();
    let mut properties = Vec::new();
    for (index, result) in found.into_iter().enumerate() {
        if let Some(target) = result.targets.into_iter().flatten().next() {
            owners.push(index);
            properties.push(target.target_id.node_id);
        }
    }
    let values = match connection.read(&properties, AttributeId::Value).await {
        // It must not pass for a node's own value, which would be looked for in vain.
        Err(error) if error.is_undecodable() => return Err(ClientError::UndecodableUnit),
        values => values?,
    };
    let mut units = vec![None; ids.len()];
    for (index, value) in owners.into_iter().zip(values) {
        let unit = match value.value {
            Some(Variant::ExtensionObject(object)) => {
                object.into_inner_as::<EUInformation>().map(|unit| unit.display_name.text)
            }
            Some(Variant::String(unit)) => Some(unit),
            _ => None,
        };
        units[index] = unit.map(|unit| unit.as_ref().to_owned()).filter(|unit| !unit.is_empty());
    }
    Ok(units)
}
