// The entry point for Node.js, which has the addon, and no WebSocket of its own before version 22.

import { WebSocket } from "ws";

import { LocalRoute } from "./local-route.js";
import { local } from "./route.js";
import { platform } from "./transports/websocket.js";

platform.WebSocket = WebSocket;
local.connect = (options) => LocalRoute.connect(options);

export * from "./index.js";
