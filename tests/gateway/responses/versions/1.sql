BEGIN TRANSACTION;
CREATE TABLE wakeful_job_inputs (
	job TEXT NOT NULL,
	document TEXT NOT NULL,
	PRIMARY KEY (job),
	FOREIGN KEY(job) REFERENCES wakeful_jobs (id) ON DELETE CASCADE
);
CREATE TABLE wakeful_job_pages (
	job TEXT NOT NULL,
	position BIGINT NOT NULL,
	size INTEGER NOT NULL,
	chunks TEXT NOT NULL,
	notes TEXT NOT NULL,
	PRIMARY KEY (job, position),
	FOREIGN KEY(job) REFERENCES wakeful_jobs (id) ON DELETE CASCADE
);
CREATE TABLE wakeful_job_tallies (
	queue TEXT NOT NULL,
	completed BIGINT NOT NULL,
	failed BIGINT NOT NULL,
	retried BIGINT NOT NULL,
	PRIMARY KEY (queue)
);
CREATE TABLE wakeful_job_webhooks (
	id TEXT NOT NULL,
	queue TEXT NOT NULL,
	due_at BIGINT NOT NULL,
	failures INTEGER DEFAULT '0' NOT NULL,
	url TEXT NOT NULL,
	body TEXT NOT NULL,
	PRIMARY KEY (id)
);
CREATE TABLE wakeful_jobs (
	number INTEGER NOT NULL,
	id TEXT NOT NULL,
	queue TEXT NOT NULL,
	state TEXT NOT NULL,
	is_low_priority BOOLEAN NOT NULL,
	size INTEGER NOT NULL,
	key_name TEXT,
	timeout_ms BIGINT NOT NULL,
	ttl_ms BIGINT NOT NULL,
	keep_ms BIGINT NOT NULL,
	submitted_at BIGINT NOT NULL,
	started_at BIGINT,
	ended_at BIGINT,
	expires_at BIGINT NOT NULL,
	attempt INTEGER DEFAULT '0' NOT NULL,
	holder TEXT,
	leased_until BIGINT,
	losses INTEGER DEFAULT '0' NOT NULL,
	bookmark TEXT,
	written BIGINT DEFAULT '0' NOT NULL,
	handed_out BIGINT DEFAULT '0' NOT NULL,
	webhook TEXT,
	error TEXT,
	output TEXT,
	PRIMARY KEY (number),
	UNIQUE (id)
);
CREATE TABLE wakeful_jobs_version (
	version_num VARCHAR(32) NOT NULL,
	CONSTRAINT wakeful_jobs_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "wakeful_jobs_version" VALUES('1');
CREATE TABLE wakeful_response_parts (
	response TEXT NOT NULL,
	position INTEGER NOT NULL,
	kind TEXT NOT NULL,
	item_id TEXT,
	size BIGINT NOT NULL,
	document TEXT NOT NULL,
	PRIMARY KEY (response, position),
	FOREIGN KEY(response) REFERENCES wakeful_responses (id) ON DELETE CASCADE
);
INSERT INTO "wakeful_response_parts" VALUES('resp_b3fd278175f261031a744228',0,'response',NULL,604,'{"id":"resp_b3fd278175f261031a744228","object":"response","created_at":1798699763,"model":"chat","status":"completed","error":null,"incomplete_details":null,"usage":{"input_tokens":3,"input_tokens_details":{"cached_tokens":0,"cache_write_tokens":0},"output_tokens":2,"output_tokens_details":{"reasoning_tokens":0},"total_tokens":5},"store":true,"instructions":null,"max_output_tokens":null,"metadata":{},"parallel_tool_calls":true,"previous_response_id":null,"reasoning":{"effort":null,"summary":null},"text":{"format":{"type":"text"}},"tool_choice":"auto","tools":[],"truncation":"disabled","output":[]}');
INSERT INTO "wakeful_response_parts" VALUES('resp_b3fd278175f261031a744228',1,'input','msg_224623711f5cc09226d58e0a',139,'{"status":"completed","role":"user","content":[{"type":"input_text","text":"\u00e9"}],"type":"message","id":"msg_224623711f5cc09226d58e0a"}');
INSERT INTO "wakeful_response_parts" VALUES('resp_b3fd278175f261031a744228',2,'output','msg_2fdcf697009e29710c929e30',177,'{"id":"msg_2fdcf697009e29710c929e30","status":"completed","type":"message","role":"assistant","content":[{"type":"output_text","text":"one two","annotations":[],"logprobs":[]}]}');
INSERT INTO "wakeful_response_parts" VALUES('resp_3c00be4fc0e3b9816de028e4',0,'response',NULL,638,'{"id":"resp_3c00be4fc0e3b9816de028e4","object":"response","created_at":1798699763,"model":"chat","status":"completed","error":null,"incomplete_details":null,"usage":{"input_tokens":3,"input_tokens_details":{"cached_tokens":0,"cache_write_tokens":0},"output_tokens":2,"output_tokens_details":{"reasoning_tokens":0},"total_tokens":5},"store":true,"instructions":null,"max_output_tokens":null,"metadata":{"a":"b"},"parallel_tool_calls":true,"previous_response_id":"resp_b3fd278175f261031a744228","reasoning":{"effort":null,"summary":null},"text":{"format":{"type":"text"}},"tool_choice":"auto","tools":[],"truncation":"disabled","output":[]}');
INSERT INTO "wakeful_response_parts" VALUES('resp_3c00be4fc0e3b9816de028e4',1,'input',NULL,82,'{"status":"completed","id":"msg_2fdcf697009e29710c929e30","type":"item_reference"}');
INSERT INTO "wakeful_response_parts" VALUES('resp_3c00be4fc0e3b9816de028e4',2,'input','msg_b933ab6afb224daf070024b4',134,'{"status":"completed","role":"user","content":[{"type":"input_text","text":"B"}],"type":"message","id":"msg_b933ab6afb224daf070024b4"}');
INSERT INTO "wakeful_response_parts" VALUES('resp_3c00be4fc0e3b9816de028e4',3,'output','msg_961a20821c719ef49700df98',177,'{"id":"msg_961a20821c719ef49700df98","status":"completed","type":"message","role":"assistant","content":[{"type":"output_text","text":"one two","annotations":[],"logprobs":[]}]}');
CREATE TABLE wakeful_responses (
	id TEXT NOT NULL,
	key_name TEXT NOT NULL,
	previous TEXT,
	size BIGINT NOT NULL,
	expires_at BIGINT NOT NULL,
	PRIMARY KEY (id)
);
INSERT INTO "wakeful_responses" VALUES('resp_b3fd278175f261031a744228','',NULL,1220,221845392000000);
INSERT INTO "wakeful_responses" VALUES('resp_3c00be4fc0e3b9816de028e4','','resp_b3fd278175f261031a744228',1431,221845392000000);
CREATE TABLE wakeful_responses_version (
	version_num VARCHAR(32) NOT NULL,
	CONSTRAINT wakeful_responses_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "wakeful_responses_version" VALUES('1');
CREATE INDEX wakeful_jobs_by_state ON wakeful_jobs (state, queue, is_low_priority, number, size);
CREATE INDEX wakeful_jobs_by_expiry ON wakeful_jobs (expires_at);
CREATE INDEX wakeful_job_webhooks_by_time ON wakeful_job_webhooks (due_at);
CREATE INDEX wakeful_responses_by_expiry ON wakeful_responses (expires_at);
CREATE INDEX wakeful_responses_by_key ON wakeful_responses (key_name, expires_at, size);
CREATE INDEX wakeful_response_parts_by_item ON wakeful_response_parts (item_id);
COMMIT;
