package protocol

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/fleet/identity"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/util/fault"
)

// frozenFile has every message of version 1, with every member set. Workers of that version read and write these, so
// never change or remove anything in it. It can go when OldestVersion has passed it.
const frozenFile = "testdata/version1.json"

type frozen struct {
	Routes map[string]struct{ Request, Reply json.RawMessage }
	// Refusal is the body of any route's failure.
	Refusal json.RawMessage
	Words   map[string][]string
}

func readFrozen(t *testing.T) (f frozen) {
	testkit.Check(t, json.Unmarshal(testkit.Must(os.ReadFile(frozenFile))(t), &f))
	return f
}

// A relay reads a message as today's code does, and writes it again.
type relay func(t *testing.T, message []byte) []byte

// serveLocally returns a client that takes any host for that server.
func serveLocally(t *testing.T, handler http.Handler) *http.Client {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return &http.Client{Transport: &http.Transport{
		DialTLSContext: func(context.Context, string, string) (net.Conn, error) {
			return net.Dial("tcp", server.Listener.Addr().String())
		},
	}}
}

func asRequest[T any](t *testing.T, message []byte) []byte {
	mux, recorder := http.NewServeMux(), httptest.NewRecorder()
	Route[T, T]{"/echo"}.Handle(mux, func(_ context.Context, _ identity.Peer, in T) (T, error) { return in, nil })
	if mux.ServeHTTP(recorder, httptest.NewRequest(http.MethodPost, "/echo", strings.NewReader(string(message)))); recorder.Code != http.StatusOK {
		t.Fatalf("the request was refused: %s", recorder.Body)
	}
	return recorder.Body.Bytes()
}

func asReply[T any](t *testing.T, message []byte) []byte {
	client := serveLocally(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(message) }))
	return testkit.Must(json.Marshal(testkit.Must(Route[None, T]{"/"}.Call(t.Context(), client, "worker", None{}))(t)))(t)
}

type routeRelays struct {
	path           string
	request, reply relay
}

func relaysOf[In, Out any](route Route[In, Out]) routeRelays {
	return routeRelays{route.Path, asRequest[In], asReply[Out]}
}

var routes = []routeRelays{
	relaysOf(Ping), relaysOf(Place), relaysOf(Act), relaysOf(Locate), relaysOf(Measure), relaysOf(Prefetch), relaysOf(Route[Build, BuildEvent]{BuildPath}),
	relaysOf(Join), relaysOf(Beat), relaysOf(Quit), relaysOf(Tell), relaysOf(Claim), relaysOf(AssumeRole), relaysOf(AddLines),
	relaysOf(BeginBundle), relaysOf(CommitBundle), relaysOf(OpenBundle),
}

func parse(t *testing.T, message []byte) (value any) {
	decoder := json.NewDecoder(strings.NewReader(string(message)))
	decoder.UseNumber()
	testkit.Check(t, decoder.Decode(&value))
	return value
}

// leaves lists a parsed message's plain values by their paths.
func leaves(path string, value any, into map[string]any) map[string]any {
	switch value := value.(type) {
	case map[string]any:
		for name, member := range value {
			leaves(path+"."+name, member, into)
		}
	case []any:
		for i, item := range value {
			leaves(fmt.Sprintf("%s[%d]", path, i), item, into)
		}
	default:
		into[path] = value
	}
	return into
}

// checkKept also adds a member to each of the message's objects, as a later release might.
func checkKept(t *testing.T, message []byte, through relay) {
	later := strings.NewReplacer("{}", `{"addedLater":null}`, "{", `{"addedLater":null,`).Replace(string(message))
	for _, sent := range []string{string(message), later} {
		written := leaves("", parse(t, through(t, []byte(sent))), map[string]any{})
		for path, want := range leaves("", parse(t, message), map[string]any{}) {
			if got := written[path]; got != want {
				t.Errorf("%s was %v in version 1, and is now written as %v", path, want, got)
			}
		}
	}
}

func TestEveryMessageOfVersion1IsStillReadAndWritten(t *testing.T) {
	f := readFrozen(t)
	for _, route := range routes {
		if messages, isFrozen := f.Routes[route.path]; isFrozen {
			t.Run(route.path+" request", func(t *testing.T) { checkKept(t, messages.Request, route.request) })
			t.Run(route.path+" reply", func(t *testing.T) { checkKept(t, messages.Reply, route.reply) })
		}
		delete(f.Routes, route.path)
	}
	for path := range f.Routes {
		t.Errorf("the route %s has gone", path)
	}
	checkKept(t, f.Refusal, asReply[Error])
}

func TestTheWordsOfVersion1AreSpelledAsTheyWere(t *testing.T) {
	var errorNames, kinds []string
	for _, sentinel := range sentinels {
		errorNames = append(errorNames, sentinel.name)
	}
	for _, kind := range []fault.Kind{fault.Invalid, fault.Denied, fault.NotFound, fault.Conflict, fault.Unavailable, fault.Throttled, fault.OverQuota} {
		kinds = append(kinds, kindNames[kind])
	}
	today := map[string]any{
		"actions":  []Action{Describe, Suspend, Resume, Terminate, SetDeadline, ChangePrivate, Copy, Admit, Touch, Sample},
		"verdicts": []Verdict{Keep, End, Forget, UploadAgain},
		"roles":    []Role{RunAndBuild, RunOnly, BuildOnly},
		"errors":   errorNames, "kinds": kinds,
		// These two must give the same answers in both releases.
		"others": []string{StreamPath, WorkerID("secret"), fmt.Sprint(WarmKey("bundle"))},
	}
	for group, words := range readFrozen(t).Words {
		now := reflect.ValueOf(today[group])
		for i, word := range words {
			if i >= now.Len() || now.Index(i).String() != word {
				t.Errorf("%q is no longer number %d of the %s, which are %v", word, i+1, group, now)
			}
		}
	}
}

func TestARouteThatTheOtherSideLacksAsksForAnUpgrade(t *testing.T) {
	_, err := Route[None, None]{"/v1/later"}.Call(t.Context(), serveLocally(t, http.NewServeMux()), "worker", None{})
	if !fault.Unavailable.Has(err) || IsUnanswered(err) {
		t.Fatalf("got %v", err)
	}
	testkit.Contains(t, err.Error(), "too old", "/v1/later", "upgrade")
}
