package integration

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strconv"
	"testing/synctest"
	"time"

	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/catalog"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/ingress/token"
	"github.com/sandpit/sandpit/internal/testkit"
)

const (
	region   = "us-east-1"
	microVMs = "/2025-09-09/microvms"
	// hangLimit is how long a caller waits for any answer.
	hangLimit = 20 * time.Minute
	// soon is the bound on whatever must not wait for a guest or the disk.
	soon = 15 * time.Second
)

// refusal is an answer other than 200.
type refusal struct {
	status     int
	name, body string
}

func (r *refusal) Error() string { return fmt.Sprint(r.status, " ", r.name, " ", r.body) }

func (s *server) send(request *http.Request) ([]byte, error) {
	ctx, cancel := context.WithTimeout(context.Background(), hangLimit)
	defer cancel()
	reply := httptest.NewRecorder()
	s.handler.ServeHTTP(reply, request.WithContext(ctx))
	if ctx.Err() != nil {
		panic(request.Method + " " + request.URL.String() + " had no answer") // callers run on other goroutines too
	}
	if reply.Code != http.StatusOK {
		return nil, &refusal{reply.Code, reply.Header().Get("X-Amzn-Errortype"), reply.Body.String()}
	}
	return reply.Body.Bytes(), nil
}

func call[Output any](s *server, method, path string, input any) (output Output, err error) {
	var body []byte
	if input != nil {
		body, _ = json.Marshal(input) // a plain struct
	}
	reply, err := s.send(httptest.NewRequest(method, path, bytes.NewReader(body)))
	if err != nil {
		return output, err
	}
	return output, json.Unmarshal(reply, &output)
}

// microVM is what the API says of one.
type microVM struct {
	ID       string       `json:"microvmId"`
	Endpoint string       `json:"endpoint"`
	State    engine.State `json:"state"`
	Reason   string       `json:"stateReason"`
}

// image builds one, whose app wants those hooks, and returns its ARN.
func (s *site) image(name string, hooks ...engine.HookName) string {
	s.t.Helper()
	enabled := func(wanted bool) *string {
		if wanted {
			return new("ENABLED")
		}
		return nil
	}
	has := func(hook engine.HookName) *string { return enabled(slices.Contains(hooks, hook)) }
	config := catalog.Config{BaseImageARN: arn.BaseImage(region), CodeArtifact: catalog.CodeArtifact{URI: "s3://bucket/app.zip"}, Hooks: &catalog.Hooks{
		Port:    new(uint16(8080)),
		Image:   &catalog.ImageHooks{Ready: enabled(len(hooks) > 0)},
		Runtime: &catalog.RuntimeHooks{Run: has(engine.HookRun), Suspend: has(engine.HookSuspend), Resume: has(engine.HookResume), Terminate: has(engine.HookTerminate)},
	}}
	image := testkit.Must(s.catalog.Create(s.t.Context(), region, name, config, nil))(s.t)
	time.Sleep(5 * time.Second)
	return image.ARN
}

var everyHook = []engine.HookName{engine.HookRun, engine.HookSuspend, engine.HookResume, engine.HookTerminate}

// launch asks for a MicroVM that traffic wakes, and that is not idle for an hour.
func (s *server) launch(image string) (microVM, error) {
	return call[microVM](s, http.MethodPost, microVMs, json.RawMessage(`{"imageIdentifier": "`+image+
		`", "idlePolicy": {"maxIdleDurationSeconds": 3600, "suspendedDurationSeconds": 28800, "autoResumeEnabled": true}}`))
}

// running returns a MicroVM whose count is 1.
func (s *site) running(image string) microVM {
	s.t.Helper()
	vm := testkit.Must(s.launch(image))(s.t)
	testkit.Must(s.request(vm, "/add"))(s.t)
	return vm
}

// suspended returns a MicroVM whose count is 1, and that has no guest.
func (s *site) suspended(image string) microVM {
	s.t.Helper()
	vm := s.running(image)
	testkit.Check(s.t, s.suspend(vm))
	s.wantAfter(5*time.Second, vm, engine.Suspended)
	return vm
}

func (s *server) change(method, path string) error {
	_, err := call[struct{}](s, method, microVMs+"/"+path, nil)
	return err
}

func (s *server) suspend(vm microVM) error   { return s.change(http.MethodPost, vm.ID+"/suspend") }
func (s *server) resume(vm microVM) error    { return s.change(http.MethodPost, vm.ID+"/resume") }
func (s *server) terminate(vm microVM) error { return s.change(http.MethodDelete, vm.ID) }

func (s *server) get(vm microVM) (microVM, error) {
	return call[microVM](s, http.MethodGet, microVMs+"/"+vm.ID, nil)
}

func (s *server) fork(vm microVM, fork wire.Fork) ([]microVM, error) {
	forks, err := call[struct{ MicroVMs []microVM }](s, http.MethodPost, wire.Prefix+"/microvms/"+vm.ID+"/forks", fork)
	return forks.MicroVMs, err
}

func (s *server) save(vm microVM, name string) (wire.Saved, error) {
	return call[wire.Saved](s, http.MethodPost, wire.Prefix+"/microvms/"+vm.ID+"/saves", wire.Save{ImageName: name})
}

func (s *server) exec(vm microVM) error {
	_, err := call[struct{}](s, http.MethodPost, wire.Prefix+"/microvms/"+vm.ID+"/commands", wire.Command{Args: []string{"true"}})
	return err
}

// request goes to the MicroVM's endpoint, and returns its app's count.
func (s *server) request(vm microVM, path string) (int, error) {
	issued, err := call[struct{ AuthToken map[string]string }](s, http.MethodPost, microVMs+"/"+vm.ID+"/auth-token",
		json.RawMessage(`{"expirationInMinutes": 60, "allowedPorts": [{"port": 8080}]}`))
	if err != nil {
		return 0, err
	}
	request := httptest.NewRequest(http.MethodPost, "http://"+vm.Endpoint+path, nil)
	request.Header.Set(token.Header, issued.AuthToken[token.Header])
	body, err := s.send(request)
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(string(body))
}

// wantAfter lets time pass, and returns the MicroVM if it is then in that state.
func (s *site) wantAfter(d time.Duration, vm microVM, want engine.State) microVM {
	s.t.Helper()
	time.Sleep(d)
	synctest.Wait()
	got := testkit.Must(s.get(vm))(s.t)
	if got.State != want {
		s.t.Fatalf("it is %s (%s), want %s\n%s", got.State, got.Reason, want, s.log())
	}
	return got
}

// wantCount wakes the MicroVM, and checks its memory.
func (s *site) wantCount(vm microVM, want int) {
	s.t.Helper()
	if got, err := s.request(vm, "/"); err != nil || got != want {
		now, _ := s.get(vm)
		s.t.Fatalf("its count is %d, want %d: %v; it is %s (%s)\n%s", got, want, err, now.State, now.Reason, s.log())
	}
}

// wantLeft checks that nothing has leaked.
func (s *site) wantLeft(guests, snapshots int) {
	s.t.Helper()
	synctest.Wait()
	entries, _ := os.ReadDir(s.path("suspended"))
	if alive := len(s.runtime.Alive()); alive != guests || len(entries) != snapshots {
		s.t.Fatalf("there are %d guests and %d snapshots, want %d and %d", alive, len(entries), guests, snapshots)
	}
}

// wantRefusal checks that a call failed, with all of those words.
func (s *site) wantRefusal(err error, words ...string) {
	s.t.Helper()
	if err == nil {
		s.t.Fatal("the call was acknowledged")
	}
	testkit.Contains(s.t, err.Error(), words...)
}

// within fails the test if work takes longer, on the controlled clock.
func (s *site) within(limit time.Duration, what string, work func()) {
	s.t.Helper()
	done := make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	select {
	case <-done:
	case <-time.After(limit):
		s.heal()
		<-done
		s.t.Fatalf("%s had not ended after %s", what, limit)
	}
}

// inBackground starts a call, and lets it get as far as it can without time passing.
func inBackground(call func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	synctest.Wait()
	return result
}

func errorOf[T any](_ T, err error) error { return err }
