// Package probe is the contract of the app that tests run inside guests,
// which is the program in the app directory below.
//
// It serves these routes on port 8080, and its hooks on HOOK_PORT:
//
//	GET  /state                 a State; counts as one request
//	GET  /file?path=P           the file's content
//	PUT  /file?path=P           writes the body there
//	POST /echo?delay=D          the SHA-256 of the body, which is left unread for D
//	GET  /bytes?n=N             N bytes, with &promise=P under a Content-Length of P
//	GET  /fetch?url=U           the reply from U, or 502 and the error
//	GET  /kept?to=ADDRESS       one request on a connection that is made once and kept; 502 if it breaks
//	GET  /open-files            the hard limit on open files
//	POST /print?n=N&text=T      prints T, with %d as 1 to N, on stdout (or &stderr)
//	POST /exit?code=C           replies, and exits at once
//
// Its variables make it misbehave:
//
//	START_DELAY=D    sleeps before it listens
//	NOT_READY_FOR=D  answers 503 to ready for that long
//	CRASH=text       prints the text and exits with 3 instead of listening
//	NO_APP_PORT=1    does not listen on 8080
//	BIND=host        listens on that address alone
//	HOOK_<NAME>=A    answers that hook with status A, or never if A is "hang"
package probe

// Package is the app's import path.
const Package = "github.com/sandpit/sandpit/internal/testkit/probe/app"

// State is what the app knows of itself.
type State struct {
	// StartID is drawn once, when the process starts.
	StartID string
	// Random is read from the guest's /dev/urandom for each request.
	Random string
	// Requests counts the calls of /state, this one included.
	Requests int
	// Hooks are the hooks received, in order.
	Hooks []Hook
	// Peer is the caller's address, without its port.
	Peer       string
	Host       string
	Headers    map[string][]string
	Env        map[string]string
	PID, UID   int
	WorkingDir string
}

// Hook is one hook call.
type Hook struct {
	Name, Body, Host, Peer string
}

// HookNames lists the hooks received, in order.
func (s State) HookNames() []string {
	var names []string
	for _, hook := range s.Hooks {
		names = append(names, hook.Name)
	}
	return names
}
