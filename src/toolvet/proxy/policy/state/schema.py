"""The tables of a configuration's state. The format covers the `meters` file too. Only ever append a migration."""

MIGRATIONS = [
    """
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
    CREATE TABLE spent (
        task TEXT NOT NULL, item TEXT NOT NULL, amount TEXT NOT NULL, PRIMARY KEY (task, item)
    ) WITHOUT ROWID;
    CREATE TABLE notes (
        task TEXT NOT NULL, topic TEXT NOT NULL, note TEXT NOT NULL, PRIMARY KEY (task, topic, note)
    ) WITHOUT ROWID;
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
    CREATE INDEX writes_by_state ON writes (task, state, digest);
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
    CREATE INDEX approvals_by_binding ON approvals (binding);
    CREATE INDEX approvals_by_task ON approvals (task, state);
    CREATE TABLE suspensions (
        scope TEXT NOT NULL, name TEXT NOT NULL, reason TEXT NOT NULL, since REAL NOT NULL, PRIMARY KEY (scope, name)
    );
    CREATE TABLE tokens (
        hash TEXT PRIMARY KEY,
        id TEXT NOT NULL UNIQUE,
        identity TEXT NOT NULL,
        task TEXT,
        control INTEGER NOT NULL,
        expires REAL,
        revoked INTEGER NOT NULL DEFAULT 0
    );
    CREATE TABLE endorsements (server TEXT PRIMARY KEY, endorsement TEXT NOT NULL);
    """,
    """
    CREATE TABLE passages (task TEXT NOT NULL, topic TEXT NOT NULL, hashes BLOB NOT NULL);
    CREATE INDEX passages_by_topic ON passages (task, topic);
    INSERT INTO passages SELECT task, topic, group_concat(note, '') FROM notes
        WHERE topic IN ('private_wording', 'untrusted_wording') GROUP BY task, topic;
    DELETE FROM notes WHERE topic IN ('private_wording', 'untrusted_wording');
    """,
    """
    CREATE TABLE mcp_tasks (
        task TEXT NOT NULL REFERENCES tasks (id) ON DELETE CASCADE,
        id_hash TEXT NOT NULL,
        record TEXT NOT NULL,
        UNIQUE (task, id_hash)
    );
    """,
]
