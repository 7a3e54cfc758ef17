//! An order event as a shop would send it, made from a job's number. It compresses as real JSON does.

use std::io::{Result, Write};

use xxhash_rust::xxh3::xxh3_64_with_seed;

const TYPES: &[&str] = &["order.created", "order.paid", "order.shipped", "order.delivered", "order.refunded"];
const FIRST_NAMES: &[&str] =
    &["Ada", "Bruno", "Chen", "Dalia", "Emeka", "Freya", "Giulia", "Hiro", "Inés", "Jonas", "Kavya", "Liam", "Zoë"];
const LAST_NAMES: &[&str] =
    &["Almeida", "Brown", "Cohen", "Dubois", "Eriksen", "Garcia", "Haddad", "Ito", "Kowalski", "Nguyen", "Okafor"];
const DOMAINS: &[&str] = &["example.com", "example.org", "example.net"];
const PLACES: &[(&str, &str, &str)] = &[
    ("Austin", "US", "USD"),
    ("Chicago", "US", "USD"),
    ("Leeds", "GB", "GBP"),
    ("Lyon", "FR", "EUR"),
    ("München", "DE", "EUR"),
    ("São Paulo", "BR", "BRL"),
    ("Toronto", "CA", "CAD"),
];
const PAYMENTS: &[&str] = &["card", "bank_transfer", "wallet", "invoice"];
const COLOURS: &[&str] = &["Black", "White", "Navy", "Olive", "Sand", "Red", "Grey"];
const PRODUCTS: &[&str] =
    &["wool scarf", "desk lamp", "water bottle", "notebook", "rain jacket", "backpack", "coffee mug", "phone case"];
/// Events follow each other by this much.
const MICROS_APART: u64 = 7_300;

/// The same numbers for the same job, each time.
struct Dice {
    job: u64,
    rolls: u64,
}

impl Dice {
    fn roll(&mut self) -> u64 {
        self.rolls += 1;
        xxh3_64_with_seed(&self.job.to_le_bytes(), self.rolls)
    }

    fn below(&mut self, bound: u64) -> u64 {
        self.roll() % bound
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u64) as usize]
    }
}

/// The members of job `number`'s event, without braces around them.
pub fn write_members(number: u64, out: &mut impl Write) -> Result<()> {
    let mut dice = Dice { job: number, rolls: 0 };
    let id = format!("{:016x}{:016x}", dice.roll(), dice.roll());
    write!(out, r#""id":"{}-{}-{}-{}-{}","#, &id[..8], &id[8..12], &id[12..16], &id[16..20], &id[20..])?;
    write!(out, r#""type":"{}","created_at":"#, dice.pick(TYPES))?;
    write_time(number * MICROS_APART + dice.below(MICROS_APART), out)?;

    let (customer, first, last) = (dice.below(1 << 40), dice.pick(FIRST_NAMES), dice.pick(LAST_NAMES));
    write!(out, r#","customer":{{"id":"cus_{customer:010x}","name":"{first} {last}","#)?;
    write!(out, r#""email":"{}{}@{}"}},"#, last.to_lowercase(), dice.below(1_000), dice.pick(DOMAINS))?;
    let (city, country, currency) = dice.pick(PLACES);
    write!(out, r#""ship_to":{{"city":"{city}","zip":"{:05}","country":"{country}"}},"#, dice.below(100_000))?;
    write!(out, r#""payment":"{}","gift":{},"items":["#, dice.pick(PAYMENTS), dice.below(10) == 0)?;

    let mut total = 0;
    for item in 0..=dice.below(3) {
        let (comma, quantity, cents) = (if item == 0 { "" } else { "," }, 1 + dice.below(4), dice.below(200) * 50 + 49);
        let (sku, colour, product) = (dice.below(100_000), dice.pick(COLOURS), dice.pick(PRODUCTS));
        write!(out, r#"{comma}{{"sku":"SKU-{sku:05}","name":"{colour} {product}","quantity":{quantity},"#)?;
        write!(out, r#""price":{}.{:02}}}"#, cents / 100, cents % 100)?;
        total += quantity * cents;
    }
    write!(out, r#"],"total":{}.{:02},"currency":"{currency}""#, total / 100, total % 100)
}

/// A time of one day, which starts again after midnight.
fn write_time(micros: u64, out: &mut impl Write) -> Result<()> {
    let (seconds, fraction) = (micros / 1_000_000, micros % 1_000_000);
    let (hour, minute, second) = (seconds / 3_600 % 24, seconds / 60 % 60, seconds % 60);
    write!(out, r#""2025-03-14T{hour:02}:{minute:02}:{second:02}.{fraction:06}Z""#)
}
