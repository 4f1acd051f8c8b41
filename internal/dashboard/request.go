package dashboard

import (
	"bytes"
	"cmp"
	"context"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"golang.org/x/net/http/httpguts"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/ingress"
	"github.com/sandpit/sandpit/internal/ingress/token"
)

const (
	replyTimeout = 30 * time.Second
	// dumpedBytes is how much of a reply that is not text is shown.
	dumpedBytes = 1024
)

// request is one to a MicroVM's app.
type request struct {
	Method string `json:"method"`
	Path   string `json:"path"`
	Port   uint16 `json:"port"`
	// Headers has a "Name: value" on each line.
	Headers string `json:"headers"`
	Body    string `json:"body"`
}

// reply is a guest's, as text. No guest's bytes reach the browser but inside this JSON.
type reply struct {
	// Status is zero if none came in time.
	Status     int      `json:"status"`
	StatusText string   `json:"statusText"`
	Headers    []string `json:"headers"`
	Body       string   `json:"body"`
	Bytes      int      `json:"bytes"`
	TookMillis float64  `json:"tookMillis"`
	// Incomplete says that the app did not finish its reply.
	Incomplete bool `json:"incomplete"`
	// Note says why the body is not the app's whole reply, if it is not.
	Note string `json:"note"`
}

func (d *Dashboard) send(v viewer, r *http.Request) (any, error) {
	in, err := decode[request](r)
	if err != nil {
		return nil, err
	}
	// Not derived from the request's context, whose connection is counted for this key already.
	ctx, cancel := context.WithTimeout(context.Background(), replyTimeout)
	defer cancel()
	defer context.AfterFunc(r.Context(), cancel)()
	in.Port = cmp.Or(in.Port, engine.DefaultPort)
	outgoing, err := in.build(ctx)
	if err != nil {
		return nil, err
	}

	id := r.PathValue("id")
	call := d.callOn(v, r, id)
	issued, err := d.options.Control.IssueToken(r.Context(), call, id, 1, []token.PortRange{{First: in.Port, Last: in.Port}})
	if err != nil {
		return nil, callError{call, err}
	}
	vm, err := d.microVM(v, id)
	if err != nil {
		return nil, err
	}
	outgoing.Host = strings.TrimPrefix(vm.Endpoint, "http://")
	outgoing.Header.Set(token.Header, issued)
	outgoing.Header.Set(ingress.PortHeader, strconv.Itoa(int(in.Port)))

	began := time.Now()
	got, err := record(d.options.Proxy.Endpoint(vm), outgoing, r.RemoteAddr)
	if err != nil {
		return nil, refuse(http.StatusBadRequest, "The request cannot be sent: %v", err)
	}
	answer := replyOf(got, in.Port, ctx.Err() != nil)
	answer.TookMillis = millis(time.Since(began))
	return answer, nil
}

func (in request) build(ctx context.Context) (*http.Request, error) {
	path := strings.ReplaceAll(strings.TrimPrefix(strings.TrimSpace(in.Path), "/"), " ", "%20")
	r, err := http.NewRequestWithContext(ctx, in.Method, "http://microvm/"+path, strings.NewReader(in.Body))
	if err != nil {
		return nil, refuse(http.StatusBadRequest, "The method or the path is not valid: %v", err)
	}
	for line := range strings.Lines(in.Headers) {
		name, value, found := strings.Cut(strings.TrimSpace(line), ":")
		switch {
		case name == "" && !found:
		case !found || !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value):
			return nil, refuse(http.StatusBadRequest, "Write the header %q as Name: value.", strings.TrimSpace(line))
		case slices.ContainsFunc([]string{"Host", token.Header, ingress.PortHeader}, func(own string) bool { return strings.EqualFold(own, name) }):
			return nil, refuse(http.StatusBadRequest, "Leave out the header %s, which sandpit sets itself.", name)
		default:
			r.Header.Add(name, strings.TrimSpace(value))
		}
	}
	return r, nil
}

func replyOf(got *recording, port uint16, timedOut bool) reply {
	failure := got.header.Get(ingress.ErrorHeader)
	if timedOut && failure != "" { // the 502 is the endpoint's answer to our own giving up
		return reply{Incomplete: true, Note: "The app had not answered after " + inWords(replyTimeout) + ", so the dashboard stopped waiting. For longer, use `sandpit forward`."}
	}
	body := got.body.Bytes()
	answer := reply{Status: got.status, StatusText: http.StatusText(got.status), Bytes: len(body), Body: indented(body)}
	for _, name := range slices.Sorted(maps.Keys(got.header)) {
		for _, value := range got.header[name] {
			answer.Headers = append(answer.Headers, name+": "+value)
		}
	}
	var notes []string
	answer.Incomplete = got.aborted && !got.cut
	switch promised, _ := strconv.Atoi(got.header.Get("Content-Length")); {
	case answer.Incomplete && timedOut:
		notes = append(notes, "The reply had not ended after "+inWords(replyTimeout)+", so the dashboard stopped waiting.")
	case answer.Incomplete && promised > len(body):
		notes = append(notes, fmt.Sprintf("The reply was cut short: its Content-Length is %d, but only %d bytes came.", promised, len(body)))
	case answer.Incomplete:
		notes = append(notes, "The reply was cut short: the connection closed before its end.")
	case failure == ingress.AppConnectFailed:
		notes = append(notes, "The app did not answer on port "+strconv.Itoa(int(port))+". Check the port, and its logs.")
	case failure == ingress.MicroVMConnectFailed:
		notes = append(notes, "The MicroVM is not running. If it is suspended, resume it first.")
	case got.cut:
		notes = append(notes, "The reply was cut off at 256 KiB.")
	}
	if !isText(body, got.cut || got.aborted) {
		answer.Body = hex.Dump(body[:min(len(body), dumpedBytes)])
		notes = append(notes, "It is not text, so its first bytes are shown in hexadecimal.")
	}
	answer.Note = strings.Join(notes, " ")
	return answer
}

// indented lays JSON out, unless its nesting could make that very long.
func indented(body []byte) string {
	const mostIndentBytes = 16 << 20
	var out bytes.Buffer
	if deepest := bytes.Count(body, []byte("[")) + bytes.Count(body, []byte("{")); len(body) > mostIndentBytes/(2*deepest+1) || json.Indent(&out, body, "", "  ") != nil {
		return string(body)
	}
	return out.String()
}

// isText allows for a cut in the middle of a character.
func isText(body []byte, cut bool) bool {
	for dropped := 1; cut && dropped < utf8.UTFMax && !utf8.Valid(body); dropped++ {
		body = body[:len(body)-1]
	}
	return utf8.Valid(body) && bytes.IndexByte(body, 0) < 0
}

func millis(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }
