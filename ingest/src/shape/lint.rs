//! Finds in a template what MiniJinja itself would find only with a record, or never.

use centrifuge_schemas::parse::{Invalid, nearest, refuse};
use minijinja::machinery::{Instruction, Token, get_compiled_template, tokenize};
use minijinja::syntax::SyntaxConfig;
use minijinja::{ErrorKind, Template};

/// The filters that [`with_numbers`] puts before `==` and `!=`, and before the other comparisons.
pub const NUMBER_IF_ANY: &str = "_number_if_any";
pub const NUMBER: &str = "_number";

/// Decimals and headers are text, and to MiniJinja any text is greater than any number. So whatever is compared with a
/// written number gets a filter that reads it as one.
pub fn with_numbers(source: &str) -> Result<String, Invalid> {
    let tokens = Vec::from_iter(tokenize(source, false, SyntaxConfig::default()).map_while(Result::ok));
    let token = |index: usize| tokens.get(index).map(|(token, _)| token);
    let is_number = |index| matches!(token(index), Some(Token::Int(_) | Token::Int128(_) | Token::Float(_)));
    let (mut rewritten, mut done) = (String::new(), 0);
    for (index, (operator, span)) in tokens.iter().enumerate().skip(2) {
        let filter = match operator {
            Token::Eq | Token::Ne => NUMBER_IF_ANY,
            Token::Lt | Token::Lte | Token::Gt | Token::Gte => NUMBER,
            _ => continue,
        };
        if is_number(index + 1 + usize::from(matches!(token(index + 1), Some(Token::Minus)))) {
            let at = span.start_offset as usize;
            rewritten.extend([&source[done..at], "|", filter, " "]);
            done = at;
        } else if is_number(index - 1)
            && matches!(token(index - 2), Some(Token::Ident(_) | Token::ParenOpen | Token::VariableStart))
        {
            refuse!("write the number on the right of a comparison, as in `value.total > 100`");
        }
    }
    Ok(rewritten + &source[done..])
}

/// Returns those of `variables` that it uses.
pub fn check(template: &Template, variables: &[&'static str]) -> Result<Vec<&'static str>, Invalid> {
    let (instructions, mut state) = (&get_compiled_template(template).instructions, template.new_state());
    for instruction in (0..).map_while(|index| instructions.get(index)) {
        match instruction {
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
            Instruction::BeginCapture(_) | Instruction::PushAutoEscape => {
                refuse!("the blocks `filter`, `autoescape` and `set … endset` would undo the escaping of values")
            }
            _ => {}
        }
    }
    let used = template.undeclared_variables(false);
    let unknown = used.iter().filter(|name| !variables.contains(&name.as_str()) && state.lookup(name).is_none());
    match unknown.min().map(|name| (name, nearest(name, variables.iter().copied()))) {
        None => Ok(variables.iter().copied().filter(|name| used.contains(*name)).collect()),
        Some((name, _)) if matches!(name.as_str(), "op" | "before") => refuse!("{name:?} needs unwrap = \"debezium\""),
        Some((name, Some(near))) => refuse!("there is no variable {name:?}; did you mean {near:?}?"),
        Some((name, None)) => {
            refuse!(
                "there is no variable {name:?}; a field is value.{name}, text needs quotes, and the variables are {}",
                variables.join(", ")
            )
        }
    }
}
