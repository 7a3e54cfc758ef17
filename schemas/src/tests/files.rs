use crate::form::JobFile;

fn job(source: &str) -> String {
    format!(r#"{{"source":"{source}","destination":"d","payload":[1]}}"#)
}

/// Each job's source, or its error. `A`, `B` and `C` stand for valid jobs.
fn outcomes(layout: &str) -> Vec<String> {
    let text = layout.replace('A', &job("a")).replace('B', &job("b")).replace('C', &job("c"));
    JobFile::new(&text).map(|job| job.map_or_else(|bad| bad.to_string(), |job| job.queue.source.to_string())).collect()
}

#[test]
fn every_layout_gives_the_same_jobs() {
    let pretty = "{\n  \"source\": \"b\",\n  \"destination\": \"d\",\n  \"payload\":\n{\n  }\n}";
    let layouts = [
        "A\nB\nC\n",
        "A\r\n\r\nB\r\nC",
        "A\rB\rC",
        "ABC",
        "[A,B,C]",
        "[\n A,\n B\n]\n[C]\n[]",
        "A\n\u{feff}B\n\x1eC\n\x1a",
    ];
    for layout in layouts {
        assert_eq!(outcomes(layout), ["a", "b", "c"], "{layout:?}");
        assert_eq!(outcomes(&layout.replace('B', pretty)), ["a", "b", "c"], "{layout:?}");
    }
}

#[test]
fn a_bad_job_is_named_by_its_line_and_the_rest_is_still_read() {
    let cut = "line 2 (job 2): not valid JSON: it ends before the object is complete";
    assert_eq!(outcomes("A\n{\"source\":\nC\n"), ["a", cut, "c"]);
    assert_eq!(outcomes("A\r\n{\"source\":\"x\r\nC")[2], "c");
    assert_eq!(outcomes("A\n\n17\nC")[1], "line 3 (job 2): a job is a JSON object, which starts with {, not with '1'");
    assert_eq!(outcomes("[\n A,\n {\"source\":\"\"},\n C\n]"), ["a", "line 3 (job 2): source: is empty", "c"]);
    assert_eq!(outcomes("A\r{\"source\":\"\"}\rC")[1], "line 1 (job 2): source: is empty");
    let inside = "line 2 (job 2): not valid JSON: expected `:` at line 3, column 11";
    assert_eq!(outcomes("A\n{\n \"source\" 1\n}\nC"), ["a", inside, "c"]);
}

#[test]
fn an_array_that_was_cut_short_is_noticed() {
    assert!(outcomes("[A,B")[2].contains("no closing ]"));
    assert!(outcomes("[[A]]")[0].contains("not an array"));
}
