BEGIN TRANSACTION;
CREATE TABLE approvals (
        id TEXT PRIMARY KEY,
        state TEXT NOT NULL,
        binding TEXT NOT NULL,
        task TEXT NOT NULL,
        action TEXT NOT NULL,
        requested REAL NOT NULL,
        lasts_s REAL NOT NULL,
        expires REAL NOT NULL,
        answered_by TEXT,
        told INTEGER NOT NULL DEFAULT 0            -- A caller has learnt of the refusal.
    );
INSERT INTO "approvals" VALUES('3c2348caf8','used','6bfe0fbaffa88973eae6a65bfe8798cc0fe8bf2e15bab4580baaf6c88bd61736','task-9d8005f6e4','{"server":"cases","subject":"tool","tool":"update","arguments":{"id":42,"status":"closed"},"identity":"local","request":null,"rule":"cases-acts","reason":"the audit saw it do more than read","audit":"seen to write, destroying what was there","undo":"no: no compensation is declared for it","policy":"1095484f337e4a25"}',1.79819040307722163201e+09,86400.0,1.79827680308023500439e+09,'user',0);
CREATE TABLE endorsements (server TEXT PRIMARY KEY, endorsement TEXT NOT NULL);
INSERT INTO "endorsements" VALUES('cases','{"server":"cases","dossier":"cases-20261225-091958-0d6e","digest":"89690623ae58fe2b7e5a86cea4deea36a4d74d6cf8032694e4305ba7ee9fc3ee","approved":1798190401.7946017,"by":"user","revoked":false,"package":"python","server_info":{"name":"cases","version":"1.0.0"},"instructions":null,"tools":[{"name":"search","description":"Find cases by their title.","inputSchema":{"type":"object","properties":{"query":{"type":"string","description":"Part of a title. Without it, every case is listed."}},"required":[]},"annotations":{"readOnlyHint":true,"destructiveHint":false,"openWorldHint":false}},{"name":"get_case","description":"Read one case.","inputSchema":{"type":"object","properties":{"id":{"type":"integer","description":"The number of the case."}},"required":["id"]},"annotations":{"readOnlyHint":true,"destructiveHint":false,"openWorldHint":false}},{"name":"prepare","description":"Save a draft of an answer. The case itself stays as it is.","inputSchema":{"type":"object","properties":{"id":{"type":"integer","description":"The number of the case."},"text":{"type":"string"}},"required":["id","text"]},"annotations":{"readOnlyHint":false,"destructiveHint":false,"openWorldHint":false}},{"name":"update","description":"Change the status of a case, and add a line to its history.","inputSchema":{"type":"object","properties":{"id":{"type":"integer","description":"The number of the case."},"status":{"type":"string","enum":["open","waiting","closed"]},"note":{"type":"string"}},"required":["id","status"]},"annotations":{"readOnlyHint":false,"destructiveHint":true,"openWorldHint":false}},{"name":"delete","description":"Delete a case for good.","inputSchema":{"type":"object","properties":{"id":{"type":"integer","description":"The number of the case."}},"required":["id"]},"annotations":{"readOnlyHint":false,"destructiveHint":true,"openWorldHint":false}},{"name":"export","description":"Export all cases.","inputSchema":{"type":"object","properties":{"path":{"type":"string","description":"The name of the JSON file."}},"required":["path"]},"annotations":{"readOnlyHint":true,"destructiveHint":false,"openWorldHint":false}}],"observed":{"search":{"server":"cases","tool":"search","exercised":true,"effects":[],"destroys":false,"calls":7,"obstacle":null,"declared":{"destructiveHint":false,"openWorldHint":false,"readOnlyHint":true},"sensed":true},"get_case":{"server":"cases","tool":"get_case","exercised":true,"effects":[],"destroys":false,"calls":4,"obstacle":null,"declared":{"destructiveHint":false,"openWorldHint":false,"readOnlyHint":true},"sensed":true},"prepare":{"server":"cases","tool":"prepare","exercised":true,"effects":["write"],"destroys":false,"calls":3,"obstacle":null,"declared":{"destructiveHint":false,"openWorldHint":false,"readOnlyHint":false},"sensed":true},"update":{"server":"cases","tool":"update","exercised":true,"effects":["write"],"destroys":true,"calls":3,"obstacle":null,"declared":{"destructiveHint":true,"openWorldHint":false,"readOnlyHint":false},"sensed":true},"delete":{"server":"cases","tool":"delete","exercised":true,"effects":["write"],"destroys":true,"calls":2,"obstacle":null,"declared":{"destructiveHint":true,"openWorldHint":false,"readOnlyHint":false},"sensed":true},"export":{"server":"cases","tool":"export","exercised":true,"effects":["write"],"destroys":false,"calls":4,"obstacle":null,"declared":{"destructiveHint":false,"openWorldHint":false,"readOnlyHint":true},"sensed":true}},"needs":{"workspace":"/srv/cases/state","read":[],"write":["/srv/cases/state","/srv/cases/state/cases.db"],"programs":[],"hosts":[],"hosts_from_arguments":false,"secrets":[]}}');
CREATE TABLE notes (
        task TEXT NOT NULL, topic TEXT NOT NULL, note TEXT NOT NULL, PRIMARY KEY (task, topic, note)
    ) WITHOUT ROWID;
CREATE TABLE spent (
        task TEXT NOT NULL, item TEXT NOT NULL, amount TEXT NOT NULL, PRIMARY KEY (task, item)
    ) WITHOUT ROWID;
INSERT INTO "spent" VALUES('task-9d8005f6e4','writes','1');
CREATE TABLE suspensions (
        scope TEXT NOT NULL, name TEXT NOT NULL, reason TEXT NOT NULL, since REAL NOT NULL, PRIMARY KEY (scope, name)
    );
INSERT INTO "suspensions" VALUES('server','cases','maintenance',1.79819044789274501798e+09);
CREATE TABLE tasks (
        number INTEGER PRIMARY KEY AUTOINCREMENT,  -- Its slot in the meters file.
        id TEXT NOT NULL UNIQUE,
        identity TEXT NOT NULL,
        request TEXT,
        opened REAL NOT NULL,
        standing_for TEXT UNIQUE,                  -- Set while it takes the calls of an identity that name no task.
        closed INTEGER NOT NULL DEFAULT 0,
        safe_mode TEXT,
        safe_mode_reason TEXT
    );
INSERT INTO "tasks" VALUES(1,'task-9d8005f6e4','local',NULL,1.79819040306582117079e+09,'local',0,'unknown_write','the outcome of cases/update is unknown (the server crashed)');
CREATE TABLE tokens (
        hash TEXT PRIMARY KEY,
        id TEXT NOT NULL UNIQUE,
        identity TEXT NOT NULL,
        task TEXT,
        control INTEGER NOT NULL,
        expires REAL,
        revoked INTEGER NOT NULL DEFAULT 0
    );
INSERT INTO "tokens" VALUES('b7b2bc3065b92520e02e2509d09d4f40b7ad134269cb99154537d937ff9d8c79','b5e3824c60','bot',NULL,0,NULL,0);
CREATE TABLE writes (
        id INTEGER PRIMARY KEY,
        task TEXT NOT NULL,
        server TEXT NOT NULL,
        tool TEXT NOT NULL,
        arguments TEXT NOT NULL,
        digest TEXT NOT NULL,
        time REAL NOT NULL,
        state TEXT NOT NULL,
        detail TEXT NOT NULL DEFAULT '',
        sender TEXT,                               -- The process that waits for its reply.
        compensation TEXT,
        compensated INTEGER NOT NULL DEFAULT 0
    );
INSERT INTO "writes" VALUES(1,'task-9d8005f6e4','cases','update','{"id":42,"status":"closed"}','7e649848f1ba308abb3e65e8917bbeec3693043b4098e82e4970f0d1fb3b8978',1.79819040307797527308e+09,'not_sent','it needs a person''s approval, and request 3c2348caf8 has no answer yet. The same call can pass once it has one','57ac054f6a953285',NULL,0);
INSERT INTO "writes" VALUES(2,'task-9d8005f6e4','cases','update','{"id":42,"status":"closed"}','7e649848f1ba308abb3e65e8917bbeec3693043b4098e82e4970f0d1fb3b8978',1.7981904030833783149e+09,'unknown','the server crashed','57ac054f6a953285',NULL,0);
CREATE INDEX writes_by_state ON writes (task, state, digest);
CREATE INDEX approvals_by_binding ON approvals (binding);
CREATE INDEX approvals_by_task ON approvals (task, state);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('tasks',1);
COMMIT;
PRAGMA user_version = 1;
