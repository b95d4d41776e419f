//! A view that was stored before a column was added does not see it.

use millrace_model::Time;

use crate::{Catalog, EDITION, FIRST_EDITION, Statement, parse, plan};

fn columns(edition: u64, view: &str, query: &str) -> String {
    let Ok(Statement::Create(mut view)) = parse(view) else { panic!("{view}") };
    let Ok(Statement::Select(query)) = parse(query) else { panic!("{query}") };
    view.select.edition = Some(edition);
    let catalog = Catalog::from([(view.name.text.clone(), *view)]);
    let plan = plan(&query, &catalog, Time(0)).unwrap();
    Vec::from_iter(plan.columns.iter().map(|column| &*column.name)).join(" ")
}

#[test]
fn the_star_of_a_stored_view_keeps_its_columns() {
    let view = "CREATE TABLE v AS SELECT * FROM (SELECT * FROM sensors)";
    assert_eq!(columns(FIRST_EDITION, view, "SELECT * FROM v"), "sensor unit tags");
    assert_eq!(columns(EDITION, view, "SELECT * FROM v"), "sensor unit tags machine type description");
}

#[test]
fn an_added_column_yields_to_a_views_column_of_its_name() {
    let view = "CREATE TABLE v AS SELECT sensor AS name, 1 AS machine FROM latest";
    let query = "SELECT * FROM sensors JOIN v ON sensor = name WHERE machine > 0";
    assert_eq!(columns(FIRST_EDITION, view, query), "sensor unit tags type description name machine");
}
