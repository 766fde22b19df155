// The part of the page beside the list: the endpoint that is being looked at, or why there is none.

import { announce, byId, h, onSwitch, update } from "./dom.js";
import { Overview } from "./overview.js";
import { phaseOf } from "./phase.js";
import { Playground } from "./playground.js";
import { Traffic } from "./traffic.js";

const MANIFEST = `apiVersion: wakeful.dev/v1alpha1
kind: InferenceEndpoint
metadata: {name: chat}
spec:
  model: HuggingFaceTB/SmolLM2-360M-Instruct`;

export class DetailPane {
  #server;
  #recorders;
  #overview;
  #playground;
  #traffic;
  #shown = null;

  constructor(server, recorders, onSend) {
    this.#server = server;
    this.#recorders = recorders;
    this.#overview = new Overview(server);
    this.#playground = new Playground(server, onSend);
    onSwitch(byId("panes"), ({ pane }) => (byId("stage").dataset.pane = pane));
  }

  get isWaiting() {
    return this.#playground.isWaiting;
  }

  show(endpoint) {
    const phase = phaseOf(endpoint);
    if (endpoint.id !== this.#shown?.id) {
      this.#traffic = new Traffic(this.#recorders);
      byId("overview").scrollTop = 0;
    } else if (phase !== phaseOf(this.#shown)) announce(`${endpoint.name}: ${phase}`);
    this.#shown = endpoint;
    this.#traffic.record(endpoint);
    byId("blank").hidden = true;
    byId("endpoint").hidden = false;
    this.#overview.show(endpoint, this.#traffic.sum());
    this.#playground.show(endpoint);
    document.title = `${endpoint.name} · ${phase} · Wakeful`;
  }

  /** The last endpoint goes at once, so that nothing meant for the next one can be sent to it. */
  showLoading(id) {
    this.#showBlank(`Loading ${id}`, "");
  }

  showMissing(id) {
    const or = this.#server.needsKey ? ", or be outside this key’s scope" : "";
    this.#showBlank(`There is no endpoint ${id}`, `It may have been deleted${or}.`);
  }

  showEmpty() {
    const title = this.#server.needsKey ? "No endpoint is in this key’s scope" : "No endpoints yet";
    const advice =
      "Give a manifest like this one to kubectl apply or wakeful up, and it appears here.";
    this.#showBlank(title, advice, h("pre", {}, MANIFEST));
  }

  #showBlank(title, text, ...rest) {
    this.#shown = null;
    update(byId("blank"), h("h1", { tabindex: -1 }, title), h("p", { class: "quiet" }, text), rest);
    byId("blank").hidden = false;
    byId("endpoint").hidden = true;
    document.title = "Wakeful";
  }
}
