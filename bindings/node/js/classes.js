// The original addon's two classes, over the functions of src/drop_in.rs. The addon runs this file as
// it is loaded, so it keeps to the language of Node 12.
//
// A message is a plain object. One that wrapped native memory would cost more than a receive does, and
// Node would free it only on a later turn of the event loop, which a polling loop may never reach.
(function define(exports, open) {
  "use strict";

  /** Node can stop a worker only while that runs JavaScript, so a long wait is made of these. */
  const WAIT_US_MAX = 250000;

  /** What a getter gives for a part that is not there. */
  const ABSENT = 0;

  const [HEAD, BODY] = [Symbol("head"), Symbol("body")];

  const isText = (value) => typeof value === "string";
  const isTextOrNull = (value) => value === null || isText(value);

  /**
   * @param {string} head The method, URI, replyto and username, each ended by a NUL.
   * @param {number} index
   * @returns {string | 0}
   */
  function field(head, index) {
    if (head === "") return ABSENT;
    let start = 0;
    for (; index > 0; index--) start = head.indexOf("\0", start) + 1;
    return head.slice(start, head.indexOf("\0", start));
  }

  class napi_fims_message {
    constructor() {
      this[HEAD] = this[BODY] = "";
    }

    getMethod() {
      return field(this[HEAD], 0);
    }

    getUri() {
      return field(this[HEAD], 1);
    }

    getReplyTo() {
      return field(this[HEAD], 2) || ABSENT;
    }

    getUsername() {
      return field(this[HEAD], 3);
    }

    getBody() {
      return this[BODY] || ABSENT;
    }
  }

  /**
   * @param {napi_fims_message} message
   * @param {number} leftUs How long to wait. A negative time gives nothing at once.
   * @returns {true}
   */
  function fill(native, message, leftUs) {
    if (!(message instanceof napi_fims_message))
      throw new TypeError("a receive fills a napi_fims_message");
    let body = false;
    for (; body === false && leftUs > 0; leftUs -= WAIT_US_MAX)
      body = native.receive(Math.ceil(Math.min(leftUs, WAIT_US_MAX)));
    message[HEAD] = isText(body) ? native.head() : "";
    message[BODY] = body || "";
    return true;
  }

  class napi_fims {
    #native = open();

    connect(name) {
      return this.#native.connect(isText(name) ? name : "Unknown Node Module");
    }

    isConnected() {
      return this.#native.isConnected();
    }

    close() {
      this.#native.close();
    }

    subscribe(...uris) {
      if (uris.length === 0 || !uris.every(isText))
        throw new TypeError("subscribe takes one or more strings");
      return this.#native.subscribe(uris);
    }

    send(method, uri, replyto, body, username) {
      const isAddressed = arguments.length === 5 && isText(method) && isText(uri);
      if (!(isAddressed && isTextOrNull(replyto) && isTextOrNull(body) && isTextOrNull(username)))
        throw new TypeError(
          "send takes a method and a URI, and then a replyto, a body and a username, which may be null",
        );
      return this.#native.send(method, uri, replyto, username, body);
    }

    receive(message) {
      return fill(this.#native, message, Infinity);
    }

    receiveTimeout(message, microseconds) {
      if (typeof microseconds !== "number")
        throw new TypeError("receiveTimeout takes a message and a number of microseconds");
      return fill(this.#native, message, microseconds || Infinity);
    }
  }

  Object.assign(exports, { napi_fims, napi_fims_message });
});
