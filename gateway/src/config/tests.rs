use super::*;

fn parse(text: &str) -> Result<Config, String> {
    let environment = |name: &str| (name == "WORD").then(|| "from-the-environment".to_owned());
    let finish = |config: &mut Config, origins: &Origins<'_>, found: &mut Problems| {
        config.finish(origins, &Overrides::default(), found)
    };
    file::parse(text, Path::new("/etc/site/m.toml"), &environment, finish).map_err(|error| error.to_string())
}

/// Each error's line and title.
fn errors(text: &str) -> Vec<(u32, String)> {
    let report = parse(text).unwrap_err();
    let error = |block: &str| {
        let line = block.split_once("m.toml:").map_or("0", |(_, place)| place.split(':').next().unwrap());
        (line.parse().unwrap(), block.lines().next().unwrap().to_owned())
    };
    report.split("error: ").skip(1).map(error).collect()
}

#[test]
fn every_mistake_is_reported_once_with_its_line() {
    let text = r#"data_dir = 7
[http]
listn = "nowhere"
connections_max = 0
[[token]]
name = "a"
role = "raed"
secret = "0123"
[[token]]
name = "b"
role = "read"
[[token]]
name = "c"
role = "read"
secret = "${UNSET}"
prefix = "x/"
[zebra]
"#;
    let expected = [
        (1, "data_dir: invalid type: integer `7`"),
        (3, "http: unknown key `listn`; did you mean `listen`?"),
        (3, "http.listen: \"nowhere\" is not an address"),
        (4, "http.connections_max: "),
        (7, "token.role: unknown value `raed`; did you mean `read`?"),
        (9, "token: missing key `secret`"),
        (15, "the environment variable \"UNSET\" is not set"),
        (16, "token.prefix: only an ingest token"),
        (17, "unknown key `zebra`; choose from data_dir, "),
    ];
    let found = errors(text);
    assert_eq!(found.len(), expected.len(), "{found:#?}");
    for ((line, title), (expected_line, start)) in found.iter().zip(expected) {
        assert!(*line == expected_line && title.starts_with(start), "{line}: {title}");
    }
}

#[test]
fn syntax_errors_are_reported_together() {
    let lines: Vec<u32> = errors("a = \nb = 1\nc = \"open\n").into_iter().map(|(line, _)| line).collect();
    assert_eq!(lines, [1, 3]);
}

#[test]
fn variables_are_taken_and_paths_start_at_the_file() {
    let config = parse("data_dir = \"${WORD}/$${kept}\"").unwrap();
    assert_eq!(config.data_dir.0, Path::new("/etc/site/from-the-environment/${kept}"));
}

#[test]
fn no_error_shows_a_secret() {
    for text in [
        "[[token]]\nname = \"a\"\nrole = \"read\"\nsekrit = \"hunter22\"\n",
        "[[token]]\nsecret = hunter22\n",
        "[[token]]\nsecret = \"hunter22\n",
        "[[token]]\nsecret: hunter22\n",
        "[[token]]\nsecret = 22222222\n",
        "[[token]]\nsecret = \"hunter22${\"\n",
        "[[token]]\nsecret = \"\"\"\nhunter22 \\x\"\"\"\n",
        "token = [{ name = \"a\", role = \"boss\", secret = \"hunter22\" }]\n",
        "token = \"hunter22\"\n",
        "[http]\nlisten = \"http://me:hunter22@host\"\n",
        "[http]\nlisten = \"${WORD}\"\n",
    ] {
        let report = parse(text).unwrap_err();
        assert!(report.contains("m.toml:") && !report.contains("22") && !report.contains("from-the"), "{report}");
    }
}

#[test]
fn an_open_listener_needs_tokens_or_consent() {
    let open = "[http]\nlisten = \"0.0.0.0:8080\"\n";
    assert!(matches!(&errors(open)[..], [(2, title)] if title.contains("[[token]]")));
    parse(&format!("allow_anonymous = true\n{open}")).unwrap();
    parse(&format!("{open}[[token]]\nname = \"a\"\nsecret = \"b\"\nrole = \"read\"\n")).unwrap();
    let overrides = Overrides { http: Some(([0, 0, 0, 0], 80).into()), ..Overrides::default() };
    assert!(Config::load(None, &overrides).unwrap_err().to_string().contains("0.0.0.0:80"));
}

#[test]
fn files_as_windows_saves_them_are_read() {
    let folder = tempfile::tempdir().unwrap();
    let (path, text) = (folder.path().join("m.toml"), "\u{FEFF}# Öl\r\ndata_dir = \"Lüfter\"\r\n");
    for bytes in [text.as_bytes().to_vec(), text.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
        std::fs::write(&path, bytes).unwrap();
        assert_eq!(Config::load(Some(&path), &Overrides::default()).unwrap().data_dir.0, folder.path().join("Lüfter"));
    }
    std::fs::write(&path, b"\n# \xD6l\n").unwrap();
    assert!(Config::load(Some(&path), &Overrides::default()).unwrap_err().to_string().contains("line 2 is not UTF-8"));
}

#[test]
fn a_mangled_file_never_panics() {
    let sound =
        "data_dir = \"dätä\"\r\n[http]\nhosts = [\"a\", \"é\"]\n[[token]]\nname = \"ü\"\nsecret = '''\nß${WORD}'''\n";
    let (mut random, mut refused) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..2000 {
        let mut chars: Vec<char> = sound.chars().collect();
        for _ in 0..3 {
            let (to, from) = (random.usize(..chars.len()), random.usize(..chars.len()));
            chars[to] = chars[from];
        }
        chars.truncate(random.usize(..chars.len() * 2));
        refused += usize::from(parse(&String::from_iter(chars)).is_err());
    }
    assert!(refused > 1000);
}

#[test]
fn what_a_word_processor_put_in_is_named() {
    assert!(errors("data_dir = \"a\"\u{a0}\n")[0].1.contains("no-break"));
    assert!(errors("data_dir = “a”\n")[0].1.contains("curly quote"));
}

/// Loads the first of the files, from a folder whose name would be a pattern.
fn load_files(files: &[(&str, &str)]) -> Result<Config, String> {
    let folder = tempfile::Builder::new().prefix("site[1]").tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    Config::load(Some(&folder.path().join(files[0].0)), &Overrides::default()).map_err(|error| error.to_string())
}

#[test]
fn included_files_add_up_in_order_of_name_and_keep_their_own_folders() {
    let link = |name: &str| format!("[[modbus]]\nurl = 'tcp://h'\ndevice = [{{ name = '{name}', profile = 'map' }}]\n");
    let main =
        format!("include = ['d/*.toml', '*.toml', 'd/1.toml', 'none/*']\n[http]\nhosts = ['a']\n{}", link("main"));
    let config = load_files(&[
        ("m.toml", &main),
        ("map", "points = [{ name = 'outer', ref = '40001' }]"),
        ("d/map", "points = [{ name = 'inner', ref = '40001' }]"),
        ("d/2.toml", &link("two")),
        ("d/1.toml", &format!("[http]\nconnections_max = 7\n{}", link("one"))),
        ("d/.#1.toml", "an editor's lock"),
    ])
    .unwrap();
    let plans = Vec::from_iter(config.modbus.iter().map(modbus::describe));
    assert_eq!((plans.len(), config.included.len(), config.http.connections_max), (3, 2, 7));
    for (plan, words) in plans.iter().zip([["main", "outer"], ["one", "inner"], ["two", "inner"]]) {
        assert!(words.iter().all(|word| plan.contains(word)), "{plan}");
    }
}

#[test]
fn a_mistake_in_an_included_file_is_shown_there_and_keeps_its_secrets() {
    for (included, words) in [
        ("\n[[rule]]\nname = \n", "b.toml:3"),
        ("\n\n[http]\nconnections_max = 0", "b.toml:4"),
        ("\n[http]\nhosts = ['b']", "`hosts` is set already, in "),
        ("include = ['c.toml']", "only the main file"),
        ("[[token]]\nname = 'a'\nrole = 'read'\nsekrit = 'hunter22'", "b.toml:4"),
        ("[[token]]\nname = 'a'\nrole = 'read'\nsecret = '${UNSET_IN_THIS_TEST}'", "b.toml:4"),
    ] {
        let report =
            load_files(&[("a.toml", "include = ['b.toml']\n[http]\nhosts = ['a']"), ("b.toml", included)]).unwrap_err();
        assert!(report.contains(words) && !report.contains("hunter22"), "{report}");
    }
    let report = load_files(&[("a.toml", "\ninclude = ['missing.toml']")]).unwrap_err();
    assert!(report.contains("cannot read") && report.contains("a.toml:2"), "{report}");
}
