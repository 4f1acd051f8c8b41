//go:build linux

package egress

import (
	"net/http"
	"regexp"
	"testing"

	"github.com/sandpit/sandpit/internal/testkit"
)

func TestE2BsNetworkRulesChangeWhileAGuestRuns(t *testing.T) {
	n := newNetwork(t, map[string]string{"own.example": public, "pkg.example": public, "other.example": public})
	dev := newProject(n, sandbox("~")).dev()
	g := dev.launch("app")
	key := regexp.MustCompile(`E2B_API_KEY=(\S+)`).FindStringSubmatch(dev.Stderr.String())[1]
	api := testkit.App{T: t, Client: http.DefaultClient, URL: dev.Endpoint, Header: http.Header{"X-Api-Key": {key}}}
	set := func(network string) {
		t.Helper()
		if response, reply := api.Do(http.MethodPut, "/sandboxes/"+g.vm.ID+"/network", network); response.StatusCode != http.StatusNoContent {
			t.Fatal(response.Status, reply)
		}
	}
	const header = `[{"transform": {"headers": {"Authorization": "kkkkk"}}}]`

	g.gets(get("https://other.example"), hello)
	set(`{"denyOut": ["0.0.0.0/0"], "allowOut": ["pkg.example", "own.example"], "rules": {"own.example": ` + header + `, "other.example": ` + header + `}}`)
	isNarrowed := func() {
		t.Helper()
		g.gets(get("https://pkg.example"), hello)
		g.commandGets("https://own.example", "200 key of 5.")
		g.isRefused(get("https://other.example"), "refused a lookup of other.example") // a header's rule opens nothing
	}
	isNarrowed()
	g.getsNewGateway()
	isNarrowed()

	set(`{"denyOut": ["` + public + `"], "rules": {"own.example": ` + header + `}}`)
	g.isRefused(get("https://other.example"), "deny that address")
	g.isRefused(get("https://own.example"), "deny that address")

	set(`{}`)
	g.commandGets("https://own.example", hello)
	g.gets(get("https://other.example"), hello)
}
