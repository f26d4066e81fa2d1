//! The named schemas, and references to them.

use std::collections::BTreeMap;

use audit::{Row, Stats};
use gateway::{LastUsed, Unused, WhatIf};
use policy::FaultSpec;
use utoipa::{
    PartialSchema, ToSchema,
    openapi::{Object, Ref, RefOr, Schema},
};

use super::described::{Grant, Key, Probe, Upstream};
use crate::{
    FaultStatus, List, Problem, Status,
    api::registry::Rotation,
    inbox::{ApprovalDecision, ApprovalRequest},
    manifest::{Approval, CallersTool, Review},
    persons::{PersonDetails, PersonSummary, SignedOut},
};

type Named = Vec<(String, RefOr<Schema>)>;

/// A reference to the schema of `T`, which [`all`] must hold.
pub(super) fn one<T: ToSchema>() -> RefOr<Schema> {
    Ref::from_schema_name(T::name()).into()
}

/// A reference to the schema of a [`List`] of `T`, which [`all`] must hold.
pub(super) fn list<T: ToSchema>() -> RefOr<Schema> {
    Ref::from_schema_name(list_name::<T>()).into()
}

/// The schema of every body, and of every type within one.
pub(super) fn all() -> BTreeMap<String, RefOr<Schema>> {
    let bodies = [
        with_list::<Upstream>(),
        with_list::<Key>(),
        with_list::<Grant>(),
        with_list::<FaultStatus>(),
        with_list::<Row>(),
        with_list::<Approval>(),
        with_list::<CallersTool>(),
        with_list::<ApprovalRequest>(),
        with_parts::<ApprovalDecision>(),
        with_list::<PersonSummary>(),
        with_parts::<FaultSpec>(),
        with_parts::<PersonDetails>(),
        with_parts::<Probe>(),
        with_parts::<Problem>(),
        with_parts::<Review>(),
        with_parts::<Rotation>(),
        with_parts::<SignedOut>(),
        with_parts::<Stats>(),
        with_parts::<Status>(),
        with_parts::<LastUsed>(),
        with_parts::<Unused>(),
        with_parts::<WhatIf>(),
    ];
    bodies.into_iter().flatten().map(|(name, schema)| (name, flattened(schema))).collect()
}

fn with_parts<T: ToSchema>() -> Named {
    let mut schemas = vec![(T::name().into(), T::schema())];
    T::schemas(&mut schemas);
    schemas
}

fn with_list<T: ToSchema>() -> Named {
    let mut schemas = with_parts::<T>();
    schemas.push((list_name::<T>(), List::<T>::schema()));
    schemas
}

fn list_name<T: ToSchema>() -> String {
    format!("{}List", T::name())
}

/// A struct with a `#[serde(flatten)]` field derives an `allOf`. This makes it the one object that is sent, in which a
/// part that denies unknown members does not deny those of the other parts.
fn flattened(schema: RefOr<Schema>) -> RefOr<Schema> {
    let RefOr::T(Schema::AllOf(parts)) = &schema else { return schema };
    let mut whole = Object::new();
    whole.description.clone_from(&parts.description);
    for part in &parts.items {
        let RefOr::T(Schema::Object(part)) = part else { return schema };
        whole.properties.extend(part.properties.clone());
        whole.required.extend(part.required.clone());
    }
    whole.into()
}
