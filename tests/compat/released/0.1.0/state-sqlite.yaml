jobs:
  cancelled:
    path: /v2/work/status/01a2af14-d19a-7524-9a1c-569db359bbe7
    reply: {id: 01a2af14-d19a-7524-9a1c-569db359bbe7, status: CANCELLED}
  completed:
    path: /v2/work/status/01a2af14-a61a-7bcb-b035-5d42064c9fb8
    reply:
      delayTime: 847
      executionTime: 22
      id: 01a2af14-a61a-7bcb-b035-5d42064c9fb8
      output:
      - é
      - {a: 1}
      status: COMPLETED
  failed:
    path: /v2/work/status/01a2af14-a991-72ff-893d-1725669f50ff
    reply: {delayTime: 965, error: Oh, executionTime: 22, id: 01a2af14-a991-72ff-893d-1725669f50ff, status: FAILED}
  generated:
    path: /v2/chat/status/01a2af14-d1af-764c-8b52-4243908cda88
    reply:
      delayTime: 18
      executionTime: 8
      id: 01a2af14-d1af-764c-8b52-4243908cda88
      output:
      - choices:
        - finish_reason: length
          tokens: ["9�2W\v�\x06�"]
        usage: {input: 2, output: 8}
      status: COMPLETED
  generating:
    path: /v2/chat/status/01a2af14-d1d1-74e2-9068-29a4aae788e7
    reply: {delayTime: 8, id: 01a2af14-d1d1-74e2-9068-29a4aae788e7, status: IN_PROGRESS}
  queued:
    path: /v2/work/status/01a2af14-d195-7270-a3ff-c482d89963ed
    reply: {id: 01a2af14-d195-7270-a3ff-c482d89963ed, status: IN_QUEUE}
  running:
    path: /v2/work/status/01a2af14-c4e4-72de-8ae9-74e772c5bd89
    reply: {delayTime: 3216, id: 01a2af14-c4e4-72de-8ae9-74e772c5bd89, status: IN_PROGRESS}
  timed out:
    path: /v2/work/status/01a2af14-ad77-7c8f-832d-a42a8a14dd9e
    reply: {delayTime: 970, error: The job ran for over 5000 ms (policy.executionTimeout)., executionTime: 5001, id: 01a2af14-ad77-7c8f-832d-a42a8a14dd9e, status: TIMED_OUT}
managed:
  config:
    config_version: 1
    served_entities:
    - creation_timestamp: 1798233693675
      external_model:
        name: chat
        openai_config: {openai_api_base: 'http://127.0.0.1:45741/v1', openai_api_key: '{{secrets/team/key}}'}
        provider: openai
        task: llm/v1/chat
      name: front
      state: {deployment: DEPLOYMENT_READY, deployment_state_message: ''}
    served_models:
    - creation_timestamp: 1798233693675
      external_model:
        name: chat
        openai_config: {openai_api_base: 'http://127.0.0.1:45741/v1', openai_api_key: '{{secrets/team/key}}'}
        provider: openai
        task: llm/v1/chat
      name: front
      state: {deployment: DEPLOYMENT_READY, deployment_state_message: ''}
    traffic_config:
      routes:
      - {served_entity_name: front, served_model_name: front, traffic_percentage: 100}
  creation_timestamp: 1798233693675
  creator: anonymous
  id: 26ab9b796dd483ef2e16dbdc6b2a031a
  last_updated_timestamp: 1798233693675
  name: front
  permission_level: CAN_MANAGE
  route_optimized: false
  state: {config_update: NOT_UPDATING, ready: READY}
  tags:
  - {key: team, value: search}
  task: llm/v1/chat
streamed:
- output:
    choices:
    - tokens: ['9']
    usage: {input: 2, output: 1}
- output:
    choices:
    - tokens: [�2]
    usage: {input: 2, output: 3}
- output:
    choices:
    - tokens: [W]
    usage: {input: 2, output: 4}
- output:
    choices:
    - tokens: ["\v"]
    usage: {input: 2, output: 5}
- output:
    choices:
    - tokens: ["�\x06"]
    usage: {input: 2, output: 7}
- output:
    choices:
    - tokens: [ֱ]
    usage: {input: 2, output: 9}
- output:
    choices:
    - tokens: ["\v"]
    usage: {input: 2, output: 10}
- output:
    choices:
    - tokens: ["���\x06"]
    usage: {input: 2, output: 14}
- output:
    choices:
    - tokens: ["�\x1F"]
    usage: {input: 2, output: 16}
- output:
    choices:
    - tokens: [���>]
    usage: {input: 2, output: 20}
- output:
    choices:
    - tokens: ["\x06"]
    usage: {input: 2, output: 21}
- output:
    choices:
    - tokens: [�>]
    usage: {input: 2, output: 23}
- output:
    choices:
    - tokens: ['>']
    usage: {input: 2, output: 24}
- output:
    choices:
    - tokens: ['>']
    usage: {input: 2, output: 25}
- output:
    choices:
    - tokens: ['>']
    usage: {input: 2, output: 26}
- output:
    choices:
    - tokens: ['>']
    usage: {input: 2, output: 27}
- output:
    choices:
    - tokens: ['>']
    usage: {input: 2, output: 28}
- output:
    choices:
    - tokens: ['>']
    usage: {input: 2, output: 29}
- output:
    choices:
    - tokens: ['>']
    usage: {input: 2, output: 30}
- output:
    choices:
    - tokens: ['>']
    usage: {input: 2, output: 31}
- output:
    choices:
    - tokens: ['>']
    usage: {input: 2, output: 32}
- output:
    choices:
    - tokens: ['>']
    usage: {input: 2, output: 33}
- output:
    choices:
    - tokens: ['>']
    usage: {input: 2, output: 34}
- output:
    choices:
    - tokens: ['>']
    usage: {input: 2, output: 35}
- output:
    choices:
    - tokens: ['>']
    usage: {input: 2, output: 36}
- output:
    choices:
    - tokens: ['>']
    usage: {input: 2, output: 37}
- output:
    choices:
    - tokens: ['>']
    usage: {input: 2, output: 38}
- output:
    choices:
    - tokens: ['>']
    usage: {input: 2, output: 39}
- output:
    choices:
    - tokens: ['>']
    usage: {input: 2, output: 40}
- output:
    choices:
    - tokens: ['>']
    usage: {input: 2, output: 41}
- output:
    choices:
    - tokens: ['>']
    usage: {input: 2, output: 42}
- output:
    choices:
    - tokens: ['>']
    usage: {input: 2, output: 43}
- output:
    choices:
    - tokens: ['>']
    usage: {input: 2, output: 44}
- output:
    choices:
    - tokens: ['>']
    usage: {input: 2, output: 45}
- output:
    choices:
    - tokens: ['>']
    usage: {input: 2, output: 46}
- output:
    choices:
    - tokens: ['>']
    usage: {input: 2, output: 47}
- output:
    choices:
    - tokens: ['>']
    usage: {input: 2, output: 48}
- output:
    choices:
    - tokens: ['>']
    usage: {input: 2, output: 49}
- output:
    choices:
    - tokens: ['>']
    usage: {input: 2, output: 50}
- output:
    choices:
    - tokens: ['>']
    usage: {input: 2, output: 51}
- output:
    choices:
    - tokens: ['>']
    usage: {input: 2, output: 52}
- output:
    choices:
    - tokens: ['>']
    usage: {input: 2, output: 53}
- output:
    choices:
    - tokens: ['>']
    usage: {input: 2, output: 54}
- output:
    choices:
    - tokens: ['>']
    usage: {input: 2, output: 55}
- output:
    choices:
    - tokens: ['>']
    usage: {input: 2, output: 56}
- output:
    choices:
    - tokens: ['>']
    usage: {input: 2, output: 57}
- output:
    choices:
    - tokens: ['>']
    usage: {input: 2, output: 58}
- output:
    choices:
    - tokens: ['>']
    usage: {input: 2, output: 59}
- output:
    choices:
    - tokens: ['>']
    usage: {input: 2, output: 60}
- output:
    choices:
    - tokens: ['>']
    usage: {input: 2, output: 61}
- output:
    choices:
    - tokens: ['>']
    usage: {input: 2, output: 62}
- output:
    choices:
    - tokens: ['>']
    usage: {input: 2, output: 63}
- output:
    choices:
    - tokens: ['>']
    usage: {input: 2, output: 64}
- output:
    choices:
    - tokens: ['>']
    usage: {input: 2, output: 65}
- output:
    choices:
    - tokens: ['>']
    usage: {input: 2, output: 66}
- output:
    choices:
    - tokens: ['>']
    usage: {input: 2, output: 67}
- output:
    choices:
    - tokens: ['>']
    usage: {input: 2, output: 68}
- output:
    choices:
    - tokens: ['>']
    usage: {input: 2, output: 69}
- output:
    choices:
    - tokens: ['>']
    usage: {input: 2, output: 70}
- output:
    choices:
    - tokens: ['>']
    usage: {input: 2, output: 71}
- output:
    choices:
    - tokens: ['>']
    usage: {input: 2, output: 72}
- output:
    choices:
    - tokens: ['>']
    usage: {input: 2, output: 73}
time_ms: 1798233707040
upstream: http://127.0.0.1:45741/v1
