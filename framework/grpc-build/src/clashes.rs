//! Names that differ in a `.proto` file and would be the same in Rust, such as `URL` and `Url`.

use std::collections::BTreeMap;
use std::io;

use heck::{ToSnakeCase, ToUpperCamelCase};
use protox::prost_reflect::DescriptorPool;

/// Says which two they are, where the compiler would point at generated code.
pub(crate) fn refuse(pool: &DescriptorPool) -> io::Result<()> {
    let types = (pool.all_messages().map(|each| each.full_name().to_owned()))
        .chain(pool.all_enums().map(|each| each.full_name().to_owned()))
        .chain(pool.services().map(|each| each.full_name().to_owned()));
    refuse_among(types, str::to_upper_camel_case)?;
    for message in pool.all_messages() {
        let fields = message.fields().filter(|field| field.containing_oneof().is_none());
        let oneofs = message.oneofs().map(|oneof| oneof.full_name().to_owned());
        let members = fields.map(|field| field.full_name().to_owned()).chain(oneofs);
        refuse_among(members, str::to_snake_case)?;
    }
    for each in pool.all_enums() {
        // An alias gets no variant.
        let variants = BTreeMap::from_iter(each.values().map(|value| (value.number(), value)));
        let names = variants.values().map(|value| value.full_name().to_owned());
        refuse_among(names, str::to_upper_camel_case)?;
    }
    Ok(())
}

fn refuse_among(
    full_names: impl Iterator<Item = String>,
    in_rust: fn(&str) -> String,
) -> io::Result<()> {
    let mut known = BTreeMap::new();
    for full_name in full_names {
        let (scope, name) = full_name.rsplit_once('.').unwrap_or(("", &full_name));
        let name = in_rust(name);
        if let Some(other) = known.insert((scope.to_owned(), name.clone()), full_name.clone()) {
            return Err(io::Error::other(format!(
                "{other} and {full_name} would both be `{name}` in Rust; rename one of them"
            )));
        }
    }
    Ok(())
}
