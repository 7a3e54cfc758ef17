//! Finds in a template what MiniJinja itself would find only with a record, or never.

use centrifuge_schemas::parse::{Invalid, nearest, refuse};
use minijinja::machinery::{Instruction, Instructions, get_compiled_template};
use minijinja::{ErrorKind, Template};

pub fn walk<'a>(instructions: &'a Instructions) -> impl Iterator<Item = &'a Instruction<'a>> {
    (0..).map_while(|index| instructions.get(index))
}

/// Returns those of `variables` that it uses.
pub fn check(template: &Template, variables: &[&'static str]) -> Result<Vec<&'static str>, Invalid> {
    let instructions = Vec::from_iter(walk(&get_compiled_template(template).instructions));
    let mut state = template.new_state();
    instructions.windows(3).try_for_each(check_op)?;
    // MiniJinja's own list lacks what is sliced, and what is set from itself.
    let (mut used, mut locals) = (template.undeclared_variables(false), vec!["loop"]);
    for instruction in instructions {
        match instruction {
            Instruction::StoreLocal(name) => locals.push(name),
            Instruction::Lookup(name) if !locals.contains(name) => used.extend([(*name).to_owned()]),
            Instruction::ApplyFilter(name, ..)
                if state.apply_filter(name, &[]).is_err_and(|error| error.kind() == ErrorKind::UnknownFilter) =>
            {
                refuse!("there is no filter {name:?}")
            }
            Instruction::PerformTest(name, ..)
                if state.perform_test(name, &[]).is_err_and(|error| error.kind() == ErrorKind::UnknownTest) =>
            {
                refuse!("there is no test {name:?}")
            }
            Instruction::CallMethod(name, _) if !matches!(*name, "cycle" | "changed") => {
                refuse!(
                    "values have no method {name:?}; use a filter or a test, as in `x | lower` or `x is startingwith('a')`"
                )
            }
            Instruction::CompareAndPreserve(_) => refuse!("write `a < b < c` as `a < b and b < c`"),
            Instruction::BeginCapture(_) | Instruction::PushAutoEscape => {
                refuse!("the blocks `filter`, `autoescape` and `set … endset` would undo the escaping of values")
            }
            _ => {}
        }
    }
    let unknown = used.iter().filter(|name| !variables.contains(&name.as_str()) && state.lookup(name).is_none());
    match unknown.min().map(|name| (name, nearest(name, variables.iter().copied()))) {
        None => Ok(variables.iter().copied().filter(|name| used.contains(*name)).collect()),
        Some((name, _)) if matches!(name.as_str(), "op" | "before") => refuse!("{name:?} needs unwrap = \"debezium\""),
        Some((name, _)) if template.source().contains(&format!("-{name}")) => {
            refuse!("there is no variable {name:?}; a name with a hyphen goes in brackets, as in headers['x-{name}']")
        }
        Some((name, Some(near))) => refuse!("there is no variable {name:?}; did you mean {near:?}?"),
        Some((name, None)) => {
            refuse!(
                "there is no variable {name:?}; a field is value.{name}, text needs quotes, and the variables are {}",
                variables.join(", ")
            )
        }
    }
}

/// A comparison of `op` with what it never is would filter out every record.
fn check_op(instructions: &[&Instruction]) -> Result<(), Invalid> {
    if let [Instruction::Lookup("op"), Instruction::LoadConst(op), Instruction::Eq | Instruction::Ne] = instructions
        && !matches!(op.as_str(), Some("c" | "u" | "d" | "r" | "t" | "m"))
    {
        refuse!(
            "op is never {op:?}; it is 'c' for a create, 'u' for an update, 'd' for a delete and 'r' in a snapshot"
        );
    }
    Ok(())
}
