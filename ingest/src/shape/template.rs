//! One MiniJinja template of a route.

use std::collections::{BTreeMap, BTreeSet};

use centrifuge_schemas::limits::PAYLOAD_BYTES;
use centrifuge_schemas::parse::{Invalid, quoted, refuse};
use minijinja::machinery::ast::Expr;
use minijinja::machinery::{self, CodeGenerator, Instruction, Instructions, make_string_output, parse, parse_expr};
use minijinja::syntax::SyntaxConfig;
use minijinja::{AutoEscape, Environment, Error, ErrorKind, UndefinedBehavior, Value};
use parking_lot::Mutex;

use super::escape::{Escape, MARK};
use super::lint::walk;
use super::value::failed;
use super::{arithmetic, comparison, filters, lint, operators, predicates};

const NAME: &str = "template";
/// One for each instruction, and for each 64 bytes that are made. The largest body fits a few times.
const FUEL: u64 = 3 * PAYLOAD_BYTES as u64 / 64;
/// In place of a slot in the table in which a run remembers its filters.
const UNCACHED: u8 = !0;
const UNKNOWN: &str = "the value is unknown";

pub struct Template {
    environment: Environment<'static>,
    instructions: Instructions<'static>,
    escape: Escape,
    /// The variables that it needs.
    pub uses: Vec<&'static str>,
}

impl Template {
    pub fn new(source: &str, escape: Escape, variables: &[&'static str]) -> Result<Self, Invalid> {
        if source.contains(MARK) {
            refuse!("it has a NUL character");
        }
        let (mut environment, source) = (environment(escape), kept(source));
        let invalid = |error| unreadable(&error, source);
        let uses = lint::check(&environment.template_from_named_str(NAME, source).map_err(invalid)?, variables)?;
        let parsed = parse(source, NAME, SyntaxConfig::default()).map_err(invalid)?;
        let instructions = compile(&mut environment, source, |code| code.compile_stmt(&parsed));
        Ok(Self { environment, instructions, escape, uses })
    }

    /// A condition within this template, which was checked as a whole.
    pub fn part(&self, source: &'static str, expression: &Expr<'static>) -> Self {
        let mut environment = self.environment.clone();
        let instructions = compile(&mut environment, source, |code| {
            code.compile_expr(expression);
            // It fails for a missing value, and names it.
            code.add(Instruction::Not);
        });
        Self { environment, instructions, escape: self.escape, uses: Vec::new() }
    }

    /// What stands outside its tags.
    pub fn own_text(&self) -> impl Iterator<Item = &str> {
        walk(&self.instructions).filter_map(|instruction| match instruction {
            Instruction::EmitRaw(text) => Some(*text),
            _ => None,
        })
    }

    /// Whether it writes one value and nothing else, so that in JSON it can only give JSON.
    pub fn is_one_value(&self) -> bool {
        let instructions = || walk(&self.instructions);
        let may_write_more = |instruction: &Instruction| match instruction {
            Instruction::ApplyFilter(name, ..) => *name != "tojson",
            other => matches!(other, Instruction::EmitRaw(_) | Instruction::PushLoop(_) | Instruction::Slice),
        };
        !instructions().any(may_write_more) && instructions().filter(|it| matches!(it, Instruction::Emit)).count() == 1
    }

    pub fn fill(&self, variables: &Value) -> Result<String, Invalid> {
        let mut text = String::new();
        self.run(variables, &mut text).map_err(|error| self.explain(&error))?;
        self.escape.finish(text)
    }

    /// Whether a part is true. `None` if that depends on a value that is [`unknown`].
    pub fn truth(&self, variables: &Value) -> Result<Option<bool>, Invalid> {
        match self.run(variables, &mut String::new()) {
            Err(error) if error.detail() == Some(UNKNOWN) => Ok(None),
            outcome => Ok(outcome.map_err(|error| self.explain(&error))?.map(|negation| !negation.is_true())),
        }
    }

    fn run(&self, variables: &Value, text: &mut String) -> Result<Option<Value>, Error> {
        let (blocks, output) = (BTreeMap::new(), &mut make_string_output(text));
        machinery::eval(&self.environment, &self.instructions, variables.clone(), &blocks, output, AutoEscape::None)
            .map(|(value, _)| value)
    }

    fn explain(&self, error: &Error) -> Invalid {
        Invalid(match error.kind() {
            ErrorKind::OutOfFuel => "it takes more work or makes more text than a template may".to_owned(),
            ErrorKind::UndefinedError if error.detail().is_some() => words(error),
            _ => words(error) + &place(error.range().and_then(|range| self.instructions.source().get(range))),
        })
    }
}

/// A variable that may have any value.
pub fn unknown() -> Value {
    Error::new(ErrorKind::InvalidOperation, UNKNOWN).into()
}

/// With the text that it borrows.
pub fn parse_expression(source: &str) -> Result<(&'static str, Expr<'static>), Invalid> {
    let source = kept(source);
    Ok((source, parse_expr(source).map_err(|error| unreadable(&error, source))?))
}

fn unreadable(error: &Error, source: &str) -> Invalid {
    Invalid(words(error) + &place(error.range().and_then(|range| source.get(range.start..))))
}

fn place(text: Option<&str>) -> String {
    text.filter(|text| !text.is_empty()).map(|text| format!(", at {}", quoted(text))).unwrap_or_default()
}

fn words(error: &Error) -> String {
    match (error.kind(), error.detail()) {
        (ErrorKind::UndefinedError, detail) => {
            format!("a value is missing{}", detail.map(|it| format!(": {it}")).unwrap_or_default())
        }
        (ErrorKind::InvalidOperation, Some(detail)) if detail.contains("unsupported types") => {
            format!("{detail}; text that holds a number needs `| float` or `| int` here")
        }
        (ErrorKind::InvalidOperation, Some(detail)) => detail.to_owned(),
        (kind, Some(detail)) => format!("{kind}: {detail}"),
        (kind, None) => kind.to_string(),
    }
}

fn environment(escape: Escape) -> Environment<'static> {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_fuel(Some(FUEL));
    // For the name of a value that is missing.
    environment.set_debug(true);
    environment.set_formatter(move |output, _, value| {
        let mut written = Ok(());
        escape.value(value, |text| written = written.and_then(|()| output.write_str(text))).map_err(failed)?;
        written.map_err(Error::from)
    });
    environment.add_global("null", ());
    filters::add_to(&mut environment, escape);
    operators::add_to(&mut environment);
    arithmetic::add_to(&mut environment);
    comparison::add_to(&mut environment);
    predicates::add_to(&mut environment);
    environment
}

/// With Centrifuge's operators and guards in place of MiniJinja's own.
fn compile(
    environment: &mut Environment,
    source: &'static str,
    generate: impl FnOnce(&mut CodeGenerator<'static>),
) -> Instructions<'static> {
    let mut generator = CodeGenerator::new(NAME, source);
    generate(&mut generator);
    let (mut instructions, _) = generator.finish();
    for index in 0.. {
        let Some(instruction) = instructions.get_mut(index) else { break };
        if let Some((filter, arguments)) = operators::filter_for(instruction) {
            *instruction = Instruction::ApplyFilter(filter, Some(arguments), UNCACHED);
        } else if let Instruction::PerformTest(test, arguments, _) = *instruction
            && let Some(guard) = predicates::guard(environment, test)
        {
            *instruction = Instruction::ApplyFilter(kept(&guard), arguments, UNCACHED);
        } else if let Instruction::ApplyFilter(name, ..) = instruction {
            *name = filters::guard_for(name).map_or(name, |guard| kept(&guard));
        } else if let Instruction::LoadConst(constant) = instruction
            && let Some(exact) = arithmetic::without_noise(constant)
        {
            *constant = exact;
        }
    }
    instructions
}

/// Instructions borrow their text. Each is kept once for good, however often the config is read.
fn kept(text: &str) -> &'static str {
    static KEPT: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    let mut kept = KEPT.lock();
    let text = kept.get(text).copied().unwrap_or_else(|| text.to_owned().leak());
    kept.insert(text);
    text
}
