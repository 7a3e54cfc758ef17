//! Rows as the text of one `INSERT`.
//!
//! Parsing a value costs MySQL more than cutting it out of a string. So many rows go by column: each column is one
//! literal, from which `MID` cuts the value of row `n`.

use crate::sql::session::{Insert, Value, push_hex};

/// With fewer rows, the table that counts them costs more than it saves.
const MIN_ROWS_BY_COLUMN: usize = 48;
/// In larger rows, parsing the values hardly counts, and one binary payload would send all the others as hex.
const SMALL_ROW_BYTES: usize = 2048;
/// Takes the place of the backslashes in a column, which then need not go as hex.
const STAND_IN: u8 = 1;

/// `values` are whole rows of `insert`. A column that is null in all of them is left out.
pub(super) fn push_statement(sql: &mut String, insert: &Insert, values: &[Value], has_json_table: bool) {
    let rows = values.chunks(insert.columns.len());
    let is_used = |column: &usize| rows.clone().any(|row| row[*column] != Value::Null);
    let used: Vec<usize> = (0..insert.columns.len()).filter(is_used).collect();
    let names: Vec<&str> = used.iter().map(|column| insert.columns[*column]).collect();
    sql.extend(["INSERT INTO ", insert.table, " (", &names.join(","), ") "]);
    let bytes: usize = values.iter().filter_map(Value::as_bytes).map(<[u8]>::len).sum();
    if has_json_table && rows.len() >= MIN_ROWS_BY_COLUMN && bytes <= rows.len() * SMALL_ROW_BYTES {
        sql.push_str("SELECT ");
        push_list(sql, &used, |sql, column| push_column(sql, rows.clone().map(|row| &row[*column])));
        let zeros = ",0".repeat(rows.len() - 1);
        sql.extend([
            " FROM JSON_TABLE(_utf8mb4'[0",
            &zeros,
            "]',_utf8mb4'$[*]' COLUMNS (n FOR ORDINALITY)) AS numbers",
        ]);
    } else {
        sql.push_str("VALUES ");
        push_list(sql, rows, |sql, row| {
            sql.push('(');
            push_list(sql, &used, |sql, column| push_value(sql, &row[*column]));
            sql.push(')');
        });
    }
}

fn push_list<T>(sql: &mut String, items: impl IntoIterator<Item = T>, push: impl Fn(&mut String, T)) {
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            sql.push(',');
        }
        push(sql, item);
    }
}

fn push_value(sql: &mut String, value: &Value) {
    match value {
        Value::Null => sql.push_str("NULL"),
        Value::Int(number) => sql.push_str(itoa::Buffer::new().format(*number)),
        Value::Bytes(bytes) => match as_text(bytes) {
            Some(text) => push_text(sql, text),
            None => push_hex(sql, bytes),
        },
    }
}

/// Quoted text is half as long as hex. What a backslash means depends on `sql_mode`, so none is ever sent.
fn as_text(bytes: &[u8]) -> Option<&str> {
    str::from_utf8(bytes).ok().filter(|text| !text.is_empty() && !text.contains('\\') && !text.contains('\0'))
}

fn push_text(sql: &mut String, text: &str) {
    sql.push_str("_binary");
    for part in text.split('\'') {
        // The quotes of two neighbouring parts make the doubled quote that stands for one.
        sql.extend(["'", part, "'"]);
    }
}

/// An expression for the `n`th of these values, which beside nulls are all numbers or all bytes.
fn push_column<'a>(sql: &mut String, values: impl Iterator<Item = &'a Value<'a>> + Clone) {
    if let Some(first) = values.clone().next().filter(|first| values.clone().all(|value| value == *first)) {
        push_value(sql, first);
    } else if values.clone().any(|value| value.as_int().is_some()) {
        push_numbers(sql, &values.map(Value::as_int).collect::<Vec<_>>());
    } else {
        push_strings(sql, &values.map(Value::as_bytes).collect::<Vec<_>>());
    }
}

/// All are padded to one width, and a null is only padding.
fn push_numbers(sql: &mut String, numbers: &[Option<i64>]) {
    let mut digits = itoa::Buffer::new();
    let ends = [numbers.iter().flatten().min(), numbers.iter().flatten().max()];
    let width = ends.into_iter().flatten().map(|number| digits.format(*number).len()).max().unwrap_or(1);
    let (padding, has_nulls) = (" ".repeat(width), numbers.contains(&None));
    sql.push_str(if has_nulls { "NULLIF(MID('" } else { "MID('" });
    for number in numbers {
        let text = number.map_or("", |number| digits.format(number));
        sql.extend([&padding[text.len()..], text]);
    }
    sql.extend(["',", &nth_of_width(width), ")"]);
    if has_nulls {
        sql.extend([",'", &padding, "')"]);
    }
}

fn push_strings(sql: &mut String, strings: &[Option<&[u8]>]) {
    let mut joined = strings.iter().flatten().copied().collect::<Vec<_>>().concat();
    let stands_in = str::from_utf8(&joined).is_ok_and(|text| text.contains('\\')) && !joined.contains(&STAND_IN);
    if stands_in {
        joined.iter_mut().for_each(|byte| *byte = if *byte == b'\\' { STAND_IN } else { *byte });
    }
    sql.push_str(if stands_in { "REPLACE(MID(" } else { "MID(" });
    push_value(sql, &Value::bytes(&joined));
    sql.push(',');
    let lengths: Vec<_> = strings.iter().map(|string| string.map(|bytes| bytes.len() as i64)).collect();
    match lengths[0].filter(|first| lengths.iter().all(|length| *length == Some(*first))) {
        Some(width) => sql.push_str(&nth_of_width(width as usize)),
        None => {
            let start =
                |next: &mut i64, length: &Option<i64>| Some(Some(std::mem::replace(next, *next + length.unwrap_or(0))));
            push_numbers(sql, &lengths.iter().scan(1, start).collect::<Vec<_>>());
            sql.push(',');
            // A null length makes `MID` null.
            push_numbers(sql, &lengths);
        }
    }
    sql.push(')');
    if stands_in {
        sql.push_str(&format!(",x'{STAND_IN:02x}',x'5c')"));
    }
}

/// The start and length of piece `n`. Both `n` and positions count from 1.
fn nth_of_width(width: usize) -> String {
    format!("n*{width}-{},{width}", width.saturating_sub(1))
}
