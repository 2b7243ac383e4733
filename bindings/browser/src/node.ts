// The entry point for Node.js, which has no WebSocket of its own before version 22.

import { WebSocket } from "ws";

import { platform } from "./transports/websocket.js";

platform.WebSocket = WebSocket;

export * from "./index.js";
