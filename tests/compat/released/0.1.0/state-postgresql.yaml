jobs:
  cancelled:
    path: /v2/work/status/01a2af15-0d76-71b2-8eaa-99912966049d
    reply: {id: 01a2af15-0d76-71b2-8eaa-99912966049d, status: CANCELLED}
  completed:
    path: /v2/work/status/01a2af14-e163-7d99-bc46-f0780467f299
    reply:
      delayTime: 897
      executionTime: 102
      id: 01a2af14-e163-7d99-bc46-f0780467f299
      output:
      - é
      - {a: 1}
      status: COMPLETED
  failed:
    path: /v2/work/status/01a2af14-e56d-737a-8e67-4a94c209cf60
    reply: {delayTime: 874, error: Oh, executionTime: 102, id: 01a2af14-e56d-737a-8e67-4a94c209cf60, status: FAILED}
  generated:
    path: /v2/chat/status/01a2af15-0da3-79b1-a2ac-409a19efaeb6
    reply:
      delayTime: 25
      executionTime: 11
      id: 01a2af15-0da3-79b1-a2ac-409a19efaeb6
      output:
      - choices:
        - finish_reason: length
          tokens: ["9�2W\v�\x06�"]
        usage: {input: 2, output: 8}
      status: COMPLETED
  generating:
    path: /v2/chat/status/01a2af15-0de1-7d80-96ff-9074d0f6c7f2
    reply: {delayTime: 10, id: 01a2af15-0de1-7d80-96ff-9074d0f6c7f2, status: IN_PROGRESS}
  queued:
    path: /v2/work/status/01a2af15-0d70-76aa-8c95-dcf92a8c031f
    reply: {id: 01a2af15-0d70-76aa-8c95-dcf92a8c031f, status: IN_QUEUE}
  running:
    path: /v2/work/status/01a2af15-0061-7082-b2e3-927e1fe9c68f
    reply: {delayTime: 3304, id: 01a2af15-0061-7082-b2e3-927e1fe9c68f, status: IN_PROGRESS}
  timed out:
    path: /v2/work/status/01a2af14-e94c-780c-bf4f-27366aa36a42
    reply: {delayTime: 890, error: The job ran for over 5000 ms (policy.executionTimeout)., executionTime: 5001, id: 01a2af14-e94c-780c-bf4f-27366aa36a42, status: TIMED_OUT}
managed:
  config:
    config_version: 1
    served_entities:
    - creation_timestamp: 1798233709025
      external_model:
        name: chat
        openai_config: {openai_api_base: 'http://127.0.0.1:44651/v1', openai_api_key: '{{secrets/team/key}}'}
        provider: openai
        task: llm/v1/chat
      name: front
      state: {deployment: DEPLOYMENT_READY, deployment_state_message: ''}
    served_models:
    - creation_timestamp: 1798233709025
      external_model:
        name: chat
        openai_config: {openai_api_base: 'http://127.0.0.1:44651/v1', openai_api_key: '{{secrets/team/key}}'}
        provider: openai
        task: llm/v1/chat
      name: front
      state: {deployment: DEPLOYMENT_READY, deployment_state_message: ''}
    traffic_config:
      routes:
      - {served_entity_name: front, served_model_name: front, traffic_percentage: 100}
  creation_timestamp: 1798233709025
  creator: anonymous
  id: 417a30d571abd66a005ba7e6d9c643ea
  last_updated_timestamp: 1798233709025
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
time_ms: 1798233722442
upstream: http://127.0.0.1:44651/v1
