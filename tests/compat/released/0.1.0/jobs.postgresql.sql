SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'SQL_ASCII';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE public.wakeful_job_inputs (
    job text NOT NULL,
    document text NOT NULL
);
CREATE TABLE public.wakeful_job_pages (
    job text NOT NULL,
    "position" bigint NOT NULL,
    size integer NOT NULL,
    chunks text NOT NULL,
    notes text NOT NULL
);
CREATE TABLE public.wakeful_job_tallies (
    queue text NOT NULL,
    completed bigint NOT NULL,
    failed bigint NOT NULL,
    retried bigint NOT NULL
);
CREATE TABLE public.wakeful_job_webhooks (
    id text NOT NULL,
    queue text NOT NULL,
    due_at bigint NOT NULL,
    failures integer DEFAULT 0 NOT NULL,
    url text NOT NULL,
    body text NOT NULL
);
CREATE TABLE public.wakeful_jobs (
    number bigint NOT NULL,
    id text NOT NULL,
    queue text NOT NULL,
    state text NOT NULL,
    is_low_priority boolean NOT NULL,
    size integer NOT NULL,
    key_name text,
    timeout_ms bigint NOT NULL,
    ttl_ms bigint NOT NULL,
    keep_ms bigint NOT NULL,
    submitted_at bigint NOT NULL,
    started_at bigint,
    ended_at bigint,
    expires_at bigint NOT NULL,
    attempt integer DEFAULT 0 NOT NULL,
    holder text,
    leased_until bigint,
    losses integer DEFAULT 0 NOT NULL,
    bookmark text,
    written bigint DEFAULT '0'::bigint NOT NULL,
    handed_out bigint DEFAULT '0'::bigint NOT NULL,
    webhook text,
    error text,
    output text
);
CREATE SEQUENCE public.wakeful_jobs_number_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.wakeful_jobs_number_seq OWNED BY public.wakeful_jobs.number;
CREATE TABLE public.wakeful_jobs_version (
    version_num character varying(32) NOT NULL
);
ALTER TABLE ONLY public.wakeful_jobs ALTER COLUMN number SET DEFAULT nextval('public.wakeful_jobs_number_seq'::regclass);
INSERT INTO public.wakeful_job_inputs VALUES ('01a2af14-e163-7d99-bc46-f0780467f299', '{"input":{"chunks":["\u00e9",{"a":1}]}}');
INSERT INTO public.wakeful_job_inputs VALUES ('01a2af14-e56d-737a-8e67-4a94c209cf60', '{"input":{"fails":true}}');
INSERT INTO public.wakeful_job_inputs VALUES ('01a2af14-e94c-780c-bf4f-27366aa36a42', '{"input":{"holds":true}}');
INSERT INTO public.wakeful_job_inputs VALUES ('01a2af15-0061-7082-b2e3-927e1fe9c68f', '{"input":{"chunks":["b"],"holds":true}}');
INSERT INTO public.wakeful_job_inputs VALUES ('01a2af15-0d70-76aa-8c95-dcf92a8c031f', '{"input":{"chunks":["c"]}}');
INSERT INTO public.wakeful_job_inputs VALUES ('01a2af15-0d76-71b2-8eaa-99912966049d', '{"input":{"chunks":["d"]}}');
INSERT INTO public.wakeful_job_inputs VALUES ('01a2af15-0da3-79b1-a2ac-409a19efaeb6', '{"input":{"prompt":"Hi","sampling_params":{"max_tokens":8,"temperature":0,"ignore_eos":true}}}');
INSERT INTO public.wakeful_job_inputs VALUES ('01a2af15-0de1-7d80-96ff-9074d0f6c7f2', '{"input":{"prompt":"Hi","sampling_params":{"max_tokens":1500,"temperature":0,"ignore_eos":true}}}');
INSERT INTO public.wakeful_job_pages VALUES ('01a2af14-e163-7d99-bc46-f0780467f299', 0, 19, '{"output":"\u00e9"}', '');
INSERT INTO public.wakeful_job_pages VALUES ('01a2af14-e163-7d99-bc46-f0780467f299', 19, 18, '{"output":{"a":1}}', '');
INSERT INTO public.wakeful_job_pages VALUES ('01a2af15-0061-7082-b2e3-927e1fe9c68f', 0, 14, '{"output":"b"}', '');
INSERT INTO public.wakeful_job_pages VALUES ('01a2af15-0da3-79b1-a2ac-409a19efaeb6', 0, 1208, '{"output":{"choices":[{"tokens":["9"]}],"usage":{"input":2,"output":1}}},{"output":{"choices":[{"tokens":["\ufffd2"]}],"usage":{"input":2,"output":3}}},{"output":{"choices":[{"tokens":["W"]}],"usage":{"input":2,"output":4}}},{"output":{"choices":[{"tokens":["\u000b"]}],"usage":{"input":2,"output":5}}},{"output":{"choices":[{"tokens":["\ufffd\u0006"]}],"usage":{"input":2,"output":7}}},{"output":{"choices":[{"tokens":["\ufffd"]}],"usage":{"input":2,"output":8}}}', '0 {"type":"started","prompt_tokens":2,"seed":3521009349736017,"sampling":{"temperature":0.0},"is_truncated":false}
0 {"type":"token","index":0,"id":27,"text":"9"}
0 {"type":"token","index":1,"id":101,"text":""}
0 {"type":"token","index":2,"id":20,"text":"\ufffd2"}
0 {"type":"token","index":3,"id":57,"text":"W"}
0 {"type":"token","index":4,"id":202,"text":"\u000b"}
0 {"type":"token","index":5,"id":149,"text":""}
0 {"type":"token","index":6,"id":197,"text":"\ufffd\u0006"}
0 {"type":"token","index":7,"id":149,"text":"\ufffd","is_last":true}
0 {"type":"finished","reason":"length","completion_tokens":8,"reasoning_tokens":0,"cached_tokens":0,"queue_s":0.00012427299998307717,"prefill_s":0.0005078930000763648,"decode_s":0.0063854380000520905}');
INSERT INTO public.wakeful_job_pages VALUES ('01a2af15-0de1-7d80-96ff-9074d0f6c7f2', 0, 2555, '{"output":{"choices":[{"tokens":["9"]}],"usage":{"input":2,"output":1}}},{"output":{"choices":[{"tokens":["\ufffd2"]}],"usage":{"input":2,"output":3}}},{"output":{"choices":[{"tokens":["W"]}],"usage":{"input":2,"output":4}}},{"output":{"choices":[{"tokens":["\u000b"]}],"usage":{"input":2,"output":5}}},{"output":{"choices":[{"tokens":["\ufffd\u0006"]}],"usage":{"input":2,"output":7}}},{"output":{"choices":[{"tokens":["\u05b1"]}],"usage":{"input":2,"output":9}}},{"output":{"choices":[{"tokens":["\u000b"]}],"usage":{"input":2,"output":10}}},{"output":{"choices":[{"tokens":["\ufffd\ufffd\ufffd\u0006"]}],"usage":{"input":2,"output":14}}},{"output":{"choices":[{"tokens":["\ufffd\u001f"]}],"usage":{"input":2,"output":16}}},{"output":{"choices":[{"tokens":["\ufffd\ufffd\ufffd>"]}],"usage":{"input":2,"output":20}}},{"output":{"choices":[{"tokens":["\u0006"]}],"usage":{"input":2,"output":21}}},{"output":{"choices":[{"tokens":["\ufffd>"]}],"usage":{"input":2,"output":23}}},{"output":{"choices":[{"tokens":[">"]}],"usage":{"input":2,"output":24}}},{"output":{"choices":[{"tokens":[">"]}],"usage":{"input":2,"output":25}}}', '0 {"type":"started","prompt_tokens":2,"seed":2574605205566227,"sampling":{"temperature":0.0},"is_truncated":false}
0 {"type":"token","index":0,"id":27,"text":"9"}
0 {"type":"token","index":1,"id":101,"text":""}
0 {"type":"token","index":2,"id":20,"text":"\ufffd2"}
0 {"type":"token","index":3,"id":57,"text":"W"}
0 {"type":"token","index":4,"id":202,"text":"\u000b"}
0 {"type":"token","index":5,"id":149,"text":""}
0 {"type":"token","index":6,"id":197,"text":"\ufffd\u0006"}
0 {"type":"token","index":7,"id":149,"text":""}
0 {"type":"token","index":8,"id":112,"text":"\u05b1"}
0 {"type":"token","index":9,"id":202,"text":"\u000b"}
0 {"type":"token","index":10,"id":149,"text":""}
0 {"type":"token","index":11,"id":149,"text":""}
0 {"type":"token","index":12,"id":149,"text":""}
0 {"type":"token","index":13,"id":197,"text":"\ufffd\ufffd\ufffd\u0006"}
0 {"type":"token","index":14,"id":149,"text":""}
0 {"type":"token","index":15,"id":222,"text":"\ufffd\u001f"}
0 {"type":"token","index":16,"id":149,"text":""}
0 {"type":"token","index":17,"id":149,"text":""}
0 {"type":"token","index":18,"id":149,"text":""}
0 {"type":"token","index":19,"id":32,"text":"\ufffd\ufffd\ufffd>"}
0 {"type":"token","index":20,"id":197,"text":"\u0006"}
0 {"type":"token","index":21,"id":149,"text":""}
0 {"type":"token","index":22,"id":32,"text":"\ufffd>"}
0 {"type":"token","index":23,"id":32,"text":">"}
0 {"type":"token","index":24,"id":32,"text":">"}');
INSERT INTO public.wakeful_job_pages VALUES ('01a2af15-0de1-7d80-96ff-9074d0f6c7f2', 2555, 3811, '{"output":{"choices":[{"tokens":[">"]}],"usage":{"input":2,"output":26}}},{"output":{"choices":[{"tokens":[">"]}],"usage":{"input":2,"output":27}}},{"output":{"choices":[{"tokens":[">"]}],"usage":{"input":2,"output":28}}},{"output":{"choices":[{"tokens":[">"]}],"usage":{"input":2,"output":29}}},{"output":{"choices":[{"tokens":[">"]}],"usage":{"input":2,"output":30}}},{"output":{"choices":[{"tokens":[">"]}],"usage":{"input":2,"output":31}}},{"output":{"choices":[{"tokens":[">"]}],"usage":{"input":2,"output":32}}},{"output":{"choices":[{"tokens":[">"]}],"usage":{"input":2,"output":33}}},{"output":{"choices":[{"tokens":[">"]}],"usage":{"input":2,"output":34}}},{"output":{"choices":[{"tokens":[">"]}],"usage":{"input":2,"output":35}}},{"output":{"choices":[{"tokens":[">"]}],"usage":{"input":2,"output":36}}},{"output":{"choices":[{"tokens":[">"]}],"usage":{"input":2,"output":37}}},{"output":{"choices":[{"tokens":[">"]}],"usage":{"input":2,"output":38}}},{"output":{"choices":[{"tokens":[">"]}],"usage":{"input":2,"output":39}}},{"output":{"choices":[{"tokens":[">"]}],"usage":{"input":2,"output":40}}},{"output":{"choices":[{"tokens":[">"]}],"usage":{"input":2,"output":41}}},{"output":{"choices":[{"tokens":[">"]}],"usage":{"input":2,"output":42}}},{"output":{"choices":[{"tokens":[">"]}],"usage":{"input":2,"output":43}}},{"output":{"choices":[{"tokens":[">"]}],"usage":{"input":2,"output":44}}},{"output":{"choices":[{"tokens":[">"]}],"usage":{"input":2,"output":45}}},{"output":{"choices":[{"tokens":[">"]}],"usage":{"input":2,"output":46}}},{"output":{"choices":[{"tokens":[">"]}],"usage":{"input":2,"output":47}}},{"output":{"choices":[{"tokens":[">"]}],"usage":{"input":2,"output":48}}},{"output":{"choices":[{"tokens":[">"]}],"usage":{"input":2,"output":49}}},{"output":{"choices":[{"tokens":[">"]}],"usage":{"input":2,"output":50}}},{"output":{"choices":[{"tokens":[">"]}],"usage":{"input":2,"output":51}}},{"output":{"choices":[{"tokens":[">"]}],"usage":{"input":2,"output":52}}},{"output":{"choices":[{"tokens":[">"]}],"usage":{"input":2,"output":53}}},{"output":{"choices":[{"tokens":[">"]}],"usage":{"input":2,"output":54}}},{"output":{"choices":[{"tokens":[">"]}],"usage":{"input":2,"output":55}}},{"output":{"choices":[{"tokens":[">"]}],"usage":{"input":2,"output":56}}}', '0 {"type":"token","index":25,"id":32,"text":">"}
0 {"type":"token","index":26,"id":32,"text":">"}
0 {"type":"token","index":27,"id":32,"text":">"}
0 {"type":"token","index":28,"id":32,"text":">"}
0 {"type":"token","index":29,"id":32,"text":">"}
0 {"type":"token","index":30,"id":32,"text":">"}
0 {"type":"token","index":31,"id":32,"text":">"}
0 {"type":"token","index":32,"id":32,"text":">"}
0 {"type":"token","index":33,"id":32,"text":">"}
0 {"type":"token","index":34,"id":32,"text":">"}
0 {"type":"token","index":35,"id":32,"text":">"}
0 {"type":"token","index":36,"id":32,"text":">"}
0 {"type":"token","index":37,"id":32,"text":">"}
0 {"type":"token","index":38,"id":32,"text":">"}
0 {"type":"token","index":39,"id":32,"text":">"}
0 {"type":"token","index":40,"id":32,"text":">"}
0 {"type":"token","index":41,"id":32,"text":">"}
0 {"type":"token","index":42,"id":32,"text":">"}
0 {"type":"token","index":43,"id":32,"text":">"}
0 {"type":"token","index":44,"id":32,"text":">"}
0 {"type":"token","index":45,"id":32,"text":">"}
0 {"type":"token","index":46,"id":32,"text":">"}
0 {"type":"token","index":47,"id":32,"text":">"}
0 {"type":"token","index":48,"id":32,"text":">"}
0 {"type":"token","index":49,"id":32,"text":">"}
0 {"type":"token","index":50,"id":32,"text":">"}
0 {"type":"token","index":51,"id":32,"text":">"}
0 {"type":"token","index":52,"id":32,"text":">"}
0 {"type":"token","index":53,"id":32,"text":">"}
0 {"type":"token","index":54,"id":32,"text":">"}
0 {"type":"token","index":55,"id":32,"text":">"}');
INSERT INTO public.wakeful_jobs VALUES (1, '01a2af14-e163-7d99-bc46-f0780467f299', 'default/work/', 'COMPLETED', false, 39, NULL, 600000, 86400000, 1800000, 1798233710960, 1798233711857, 1798233711959, 1798235511959, 1, NULL, 1798233721710, 0, NULL, 37, 0, NULL, NULL, '["\u00e9",{"a":1}]');
INSERT INTO public.wakeful_jobs VALUES (8, '01a2af15-0de1-7d80-96ff-9074d0f6c7f2', 'default/chat/', 'IN_PROGRESS', false, 97, NULL, 600000, 86400000, 1800000, 1798233722338, 1798233722348, NULL, 1798320122338, 1, 'local-gateway/eed5990e', 1798233732342, 0, '{"endpoint":"chat","fingerprint":"dd93028f77f1c2c9"}', 6366, 6366, NULL, NULL, NULL);
INSERT INTO public.wakeful_jobs VALUES (2, '01a2af14-e56d-737a-8e67-4a94c209cf60', 'default/work/', 'FAILED', false, 24, NULL, 600000, 86400000, 1800000, 1798233711986, 1798233712860, 1798233712962, 1798235512962, 1, NULL, 1798233722056, 0, NULL, 0, 0, NULL, '"Oh"', NULL);
INSERT INTO public.wakeful_jobs VALUES (3, '01a2af14-e94c-780c-bf4f-27366aa36a42', 'default/work/', 'TIMED_OUT', false, 24, NULL, 5000, 86400000, 1800000, 1798233712973, 1798233713863, 1798233718864, 1798235518864, 1, NULL, 1798233727084, 0, NULL, 0, 0, NULL, '"The job ran for over 5000 ms (policy.executionTimeout)."', NULL);
INSERT INTO public.wakeful_jobs VALUES (4, '01a2af15-0061-7082-b2e3-927e1fe9c68f', 'default/work/', 'IN_PROGRESS', false, 39, NULL, 600000, 86400000, 1800000, 1798233718883, 1798233722187, NULL, 1798320118883, 1, 'local-gateway/eed5990e', 1798233732118, 0, NULL, 14, 0, NULL, NULL, NULL);
INSERT INTO public.wakeful_jobs VALUES (5, '01a2af15-0d70-76aa-8c95-dcf92a8c031f', 'default/work/', 'IN_QUEUE', false, 26, NULL, 600000, 86400000, 1800000, 1798233722225, NULL, NULL, 1798320122225, 0, NULL, NULL, 0, NULL, 0, 0, NULL, NULL, NULL);
INSERT INTO public.wakeful_jobs VALUES (6, '01a2af15-0d76-71b2-8eaa-99912966049d', 'default/work/', 'CANCELLED', false, 26, NULL, 600000, 86400000, 1800000, 1798233722232, NULL, 1798233722241, 1798235522241, 0, NULL, NULL, 0, NULL, 0, 0, NULL, NULL, NULL);
INSERT INTO public.wakeful_jobs VALUES (7, '01a2af15-0da3-79b1-a2ac-409a19efaeb6', 'default/chat/', 'COMPLETED', false, 94, NULL, 600000, 86400000, 1800000, 1798233722277, 1798233722302, 1798233722313, 1798235522313, 1, NULL, 1798233732289, 0, '{"endpoint":"chat","fingerprint":"dd93028f77f1c2c9"}', 1208, 0, NULL, NULL, '[{"choices":[{"tokens":["9\ufffd2W\u000b\ufffd\u0006\ufffd"],"finish_reason":"length"}],"usage":{"input":2,"output":8}}]');
INSERT INTO public.wakeful_jobs_version VALUES ('1');
SELECT pg_catalog.setval('public.wakeful_jobs_number_seq', 8, true);
ALTER TABLE ONLY public.wakeful_job_inputs
    ADD CONSTRAINT wakeful_job_inputs_pkey PRIMARY KEY (job);
ALTER TABLE ONLY public.wakeful_job_pages
    ADD CONSTRAINT wakeful_job_pages_pkey PRIMARY KEY (job, "position");
ALTER TABLE ONLY public.wakeful_job_tallies
    ADD CONSTRAINT wakeful_job_tallies_pkey PRIMARY KEY (queue);
ALTER TABLE ONLY public.wakeful_job_webhooks
    ADD CONSTRAINT wakeful_job_webhooks_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.wakeful_jobs
    ADD CONSTRAINT wakeful_jobs_id_key UNIQUE (id);
ALTER TABLE ONLY public.wakeful_jobs
    ADD CONSTRAINT wakeful_jobs_pkey PRIMARY KEY (number);
ALTER TABLE ONLY public.wakeful_jobs_version
    ADD CONSTRAINT wakeful_jobs_version_pkc PRIMARY KEY (version_num);
CREATE INDEX wakeful_job_webhooks_by_time ON public.wakeful_job_webhooks USING btree (due_at);
CREATE INDEX wakeful_jobs_by_expiry ON public.wakeful_jobs USING btree (expires_at);
CREATE INDEX wakeful_jobs_by_state ON public.wakeful_jobs USING btree (state, queue, is_low_priority, number, size);
ALTER TABLE ONLY public.wakeful_job_inputs
    ADD CONSTRAINT wakeful_job_inputs_job_fkey FOREIGN KEY (job) REFERENCES public.wakeful_jobs(id) ON DELETE CASCADE;
ALTER TABLE ONLY public.wakeful_job_pages
    ADD CONSTRAINT wakeful_job_pages_job_fkey FOREIGN KEY (job) REFERENCES public.wakeful_jobs(id) ON DELETE CASCADE;
