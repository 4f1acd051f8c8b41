package dashboard

import (
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/sandpit/sandpit/internal/auth"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/monitor"
	"github.com/sandpit/sandpit/internal/monitor/logs"
	"github.com/sandpit/sandpit/internal/testkit"
)

// It tries every route, so that a new one cannot be left out.
func TestNoRouteGivesAConfinedKeyWhatIsAnothers(t *testing.T) {
	withRig(t, func(r *rig) {
		admin, rival, tenant := r.operator("admin"), r.tenant("rival", auth.Quota{}), r.tenant("acme", auth.Quota{MicroVMs: 3, LaunchesPerMinute: 2})
		theirs, own := rival.launch(launch{Name: "secret", Labels: "plan=secret"}), tenant.launch(launch{})
		ask[idList](admin, "POST microvms/"+own.ID+"/fork", `{"count":1,"name":"secret"}`)
		ask[saved](rival, "POST microvms/"+theirs.ID+"/save", `{"name":"secret"}`)
		const forgottenID = "microvm-0f0f0f0f"
		writer := r.store.NewWriter(func(err error) { t.Error(err) })
		for microVM, text := range map[string]string{theirs.ID: "secret", "": "secret build", forgottenID: "secret past", own.ID: "its own"} {
			writer.Write(logs.Line{Source: app, Time: time.Now(), MicroVM: microVM, Stream: "stdout", Text: text})
		}
		writer.Close()
		r.options.Monitor.Record(theirs.Version.ARN, theirs.Owner.ID, theirs.ID, monitor.EventMoment(engine.Event{Kind: engine.EventLaunched}))

		leak := regexp.MustCompile(`secret|rival|admin|"launches":1|` + theirs.ID + `"[,\]]`)
		routes := []string{"GET logs/download", "GET microvms/" + own.ID}
		for route := range r.jsonRoutes() {
			routes = append(routes, route)
		}
		for _, route := range fileRoutes() {
			routes = append(routes, route.Method+" microvms/{id}"+route.Path)
		}
		for _, route := range routes {
			for _, id := range []string{theirs.ID, forgottenID, logs.Builds, ""} {
				if id == "" && strings.Contains(route, "{id}") {
					continue
				}
				query := fmt.Sprintf("?image=%s&microvm=%s&held=%[2]s&path=/", app, id)
				w := tenant.call(strings.NewReplacer("{id}", id, "{preview}", "link").Replace(route)+query, fmt.Sprintf(`{"ids":[%q],"count":1,"seconds":60,"port":80}`, id))
				if found := leak.FindString(w.Body.String()); found != "" || strings.Contains(route, "{id}") && w.Code == http.StatusOK {
					t.Errorf("%s for %s: status %d, with %q in %s", route, id, w.Code, found, w.Body)
				}
			}
		}
		if state := theirs.Status().State; state != engine.Running {
			t.Errorf("the other's MicroVM is %s", state)
		}

		// The same questions do find things for those who may see them.
		testkit.Contains(t, tenant.call("GET logs/download?image="+app, "").Body.String(), "its own")
		testkit.Contains(t, admin.call("GET logs/download", "").Body.String(), "secret build", "secret past")
		testkit.Contains(t, admin.call("GET microvms/0f0f0f0f", "").Body.String(), `"forgotten":true`)
		testkit.Contains(t, admin.call("GET charts", "").Body.String(), `"launches":1`)
		if keys := ask[keyList](admin, "GET keys", "").Keys; len(keys) != 3 || keys[0].MicroVMs != (allowance{1, 3}) || keys[0].Launches != (allowance{1, 2}) || keys[2].Saves.Used != 1 {
			t.Errorf("the operator sees %+v", keys)
		}
	})
}

func TestStreamsNeedACredentialAndThePagesOwnOrigin(t *testing.T) {
	d := Mount(teapot, Options{})
	for _, path := range []string{"logs/download", "microvms/any/file", "microvms/any/terminal"} {
		url, offer := "http://localhost/dashboard/api/"+path, "Sec-WebSocket-Protocol: "+terminalProtocol+", bearer."
		wrong, foreign := statusOf(d, http.MethodGet, url, offer+"guess"), statusOf(d, http.MethodGet, url, offer+d.token, "Origin: http://localhost:8080")
		if wrong != http.StatusUnauthorized || foreign != http.StatusForbidden {
			t.Errorf("%s: a wrong token got %d, and another origin %d", path, wrong, foreign)
		}
	}
}
