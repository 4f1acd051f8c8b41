package e2b

import (
	"net/http"

	"github.com/sandpit/sandpit/internal/control"
)

// apiRoutes are the control API. Its v1 and v2 routes differ only in their defaults.
func (s *Server) apiRoutes() []route {
	const sandbox = "/sandboxes/{id}"
	routes := []route{
		{pattern: "POST /sandboxes", operation: control.OpLaunch, serve: s.create(shortTimeout), audited: true},
		{pattern: "POST /v2/sandboxes", operation: control.OpLaunch, serve: s.create(defaultTimeout), audited: true},
		{pattern: "GET /sandboxes", operation: "ListSandboxes", serve: s.list(running)},
		{pattern: "GET /v2/sandboxes", operation: "ListSandboxes", serve: s.list(running, paused)},
		{pattern: "GET " + sandbox, operation: "GetSandbox", serve: s.found(s.get), audited: true},
		{pattern: "DELETE " + sandbox, operation: control.OpTerminate, serve: s.found(s.kill), audited: true},
		{pattern: "POST " + sandbox + "/connect", operation: "ConnectSandbox", serve: s.found(s.connect), audited: true},
		{pattern: "POST /v2" + sandbox + "/connect", operation: "ConnectSandbox", serve: s.found(s.connect), audited: true},
		{pattern: "POST " + sandbox + "/timeout", operation: control.OpExtend, serve: s.found(s.setTimeout), audited: true},
		{pattern: "POST " + sandbox + "/pause", operation: control.OpSuspend, serve: s.found(s.pause), audited: true},
		{pattern: "POST " + sandbox + "/fork", operation: control.OpFork, serve: s.found(s.fork(shortTimeout)), audited: true},
		{pattern: "POST /v2" + sandbox + "/fork", operation: control.OpFork, serve: s.found(s.fork(defaultTimeout)), audited: true},
		{pattern: "PUT " + sandbox + "/network", operation: control.OpSetEgress, serve: s.found(s.setNetwork), audited: true},
		{pattern: "GET " + sandbox + "/metrics", operation: "GetSandboxMetrics", serve: s.found(s.getMetrics)},
		{pattern: "POST " + sandbox + "/snapshots", operation: control.OpSave, serve: s.found(s.createSnapshot), audited: true},
		{pattern: "GET /snapshots", operation: "ListSnapshots", serve: s.listSnapshots},
		{pattern: "DELETE /templates/{id}", operation: control.OpRemoveImage, serve: s.removeTemplate, audited: true},
		{pattern: "/", operation: "Unknown", serve: unknownRoute},
	}
	refuse := func(err error, authenticate authenticator, patterns ...string) {
		for _, pattern := range patterns {
			routes = append(routes, route{pattern: pattern, operation: "Unsupported", serve: func(*call) error { return err }, authenticate: authenticate})
		}
	}
	refuse(errVolumes, nil, "/volumes", "/volumes/")
	refuse(errVolumes, func(*call) error { return errVolumes }, "/volumecontent/") // these come with a token, and no key
	refuse(unsupported("E2B's secrets", "Set a header with network.rules, which also keeps it from the sandbox."), nil, "/secrets", "/secrets/")
	refuse(errTags, nil, "POST /templates/tags", "DELETE /templates/tags")
	return append(routes, s.templateRoutes()...)
}

var (
	errVolumes  = unsupported("volumes", "Keep files in a paused sandbox or a snapshot.")
	errTags     = unsupported("template tags", "Give each variant a name of its own.")
	errDiskOnly = unsupported("keeping the disk without the memory (memory: false)", "Leave that option out.")
)

// envdRoutes answer for E2B's agent in the guest.
func (s *Server) envdRoutes() []route {
	rpc := func(method, operation string, serve func(*call) error) route {
		return route{pattern: "POST /" + method, operation: operation, serve: s.whileRunning(serve), streamed: true, audited: true}
	}
	// On a terminal there is one of these for each key, whose timing the audit must not keep. A watcher is polled.
	unaudited := func(rt route) route {
		rt.audited = false
		return rt
	}
	const process, filesystem = "process.Process/", "filesystem.Filesystem/"
	return []route{
		{pattern: "GET /health", operation: "GetHealth", serve: s.whileRunning(func(c *call) error { return c.reply(http.StatusNoContent, nil) })},
		{pattern: "GET /files", operation: "GetFile", serve: s.whileRunning(download), streamed: true, audited: true, authenticate: s.byTokenOrSignature("read")},
		{pattern: "POST /files", operation: "PutFile", serve: s.whileRunning(upload), streamed: true, audited: true, authenticate: s.byTokenOrSignature("write")},
		{pattern: "OPTIONS /files", operation: "Preflight", serve: allowSignedCalls, authenticate: func(c *call) error {
			c.hasOwnLimits = true // it stays among the requests that are not authenticated
			return s.checkChannel(c.r, targetIn(c.r).byHost)
		}},

		rpc(process+"Start", opStart, serverStream(s, startProcess)),
		rpc(process+"Connect", "ReadCommand", serverStream(s, connectProcess)),
		rpc(process+"List", "ListCommands", unary(s, listProcesses)),
		rpc(process+"SendSignal", "SignalCommand", unary(s, sendSignal)),
		unaudited(rpc(process+"SendInput", "WriteCommand", unary(s, sendInput))),
		unaudited(rpc(process+"StreamInput", "WriteCommand", s.streaming(streamInput))),
		unaudited(rpc(process+"CloseStdin", "WriteCommand", unary(s, closeStdin))),
		unaudited(rpc(process+"Update", "ResizeCommand", unary(s, resizeTerminal))),

		rpc(filesystem+"Stat", "StatFile", unary(s, statFile)),
		rpc(filesystem+"ListDir", "ListDirectory", unary(s, listDir)),
		rpc(filesystem+"MakeDir", "MakeDirectory", unary(s, makeDir)),
		rpc(filesystem+"Move", "MoveFile", unary(s, moveFile)),
		rpc(filesystem+"Remove", "RemoveFile", unary(s, removeFile)),
		rpc(filesystem+"WatchDir", "WatchDirectory", serverStream(s, watchDir)),
		pinnedToSandbox(rpc(filesystem+"CreateWatcher", "WatchDirectory", unary(s, s.createWatcher))),
		pinnedToSandbox(unaudited(rpc(filesystem+"GetWatcherEvents", "WatchDirectory", unary(s, s.getWatcherEvents)))),
		pinnedToSandbox(unaudited(rpc(filesystem+"RemoveWatcher", "WatchDirectory", unary(s, s.removeWatcher)))),

		{pattern: "/", operation: "Unknown", serve: unknownRoute},
	}
}

// unknownRoute does not answer 404, which the SDKs would take for a missing sandbox, process or file.
func unknownRoute(c *call) error {
	return errorf(http.StatusNotImplemented, "sandpit does not serve E2B's route %.20s %.300s.", c.r.Method, c.r.URL.EscapedPath())
}

func pinnedToSandbox(rt route) route {
	rt.pinnedBy = func(r *http.Request) string { return targetIn(r).id }
	return rt
}
