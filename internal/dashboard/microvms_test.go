package dashboard

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sandpit/sandpit/internal/testkit"
)

func TestSearch(t *testing.T) {
	withRig(t, func(r *rig) {
		admin, ci := r.operator("admin"), r.operator("ci")
		ann := admin.launch(launch{Name: "ann", Labels: `team=red, user="Ann Lee"`})
		ci.launch(launch{Name: "annex", Labels: "team=reddish empty="})
		ask[idList](ci, "POST microvms/"+ann.ID+"/fork", `{"count":1,"name":"twin"}`)
		short := ann.ID[len(idPrefix):][:8]
		for terms, want := range map[string]string{
			"":                     "twin annex ann",
			"NEX":                  "annex",
			"name:ann":             "ann",
			"name:":                "",
			"team=red":             "twin ann",
			"empty=":               "annex",
			`user="Ann Lee"`:       "twin ann",
			`"n le`:                "twin ann",
			"owner:ci team=red":    "twin",
			"owner:c":              "",
			"adm":                  "ann",
			strings.ToUpper(short): "ann",
			ann.ID:                 "ann",
			"parent:" + short:      "twin",
		} {
			var names []string
			for _, vm := range ask[microVMPage](admin, "GET microvms?search="+url.QueryEscape(terms), "").MicroVMs {
				names = append(names, vm.Name)
			}
			if got := strings.Join(names, " "); got != want {
				r.t.Errorf("%q found %q, want %q", terms, got, want)
			}
		}
		testkit.Contains(r.t, admin.call("GET live-ids?search="+strings.Repeat("a+", maxTerms+1), "").Body.String(), "at most 20 terms")
	})
}

func TestRepliesAreBoundedHoweverManyMicroVMsThereAre(t *testing.T) {
	withRig(t, func(r *rig) {
		admin := r.operator("admin")
		parent := admin.launch(launch{})
		forks := ask[idList](admin, "POST microvms/"+parent.ID+"/fork", `{"count":100,"suspended":true}`).IDs
		if s := ask[summary](admin, "GET state", ""); len(s.MicroVMs) != pageMicroVMs || s.Totals.Suspended != 100 || s.Totals.LiveByImage[app] != 101 {
			r.t.Errorf("the state lists %d, and its totals are %+v", len(s.MicroVMs), s.Totals)
		}
		last := ask[microVMPage](admin, "GET microvms?offset=9999&held="+forks[0]+"&held=unknown", "")
		if last.Offset != 100 || len(last.MicroVMs) != 1 || last.MicroVMs[0].ID != parent.ID || len(last.Held) != 1 || last.Matching != 101 {
			r.t.Errorf("the last page is %+v", last)
		}

		youngest := ask[microVMPage](admin, "GET microvms", "").MicroVMs[0].ID
		grandchild := ask[idList](admin, "POST microvms/"+youngest+"/fork", `{"count":1,"suspended":true}`).IDs[0]
		family := ask[microVMDetail](admin, "GET microvms/"+grandchild, "").Family
		if n := len(family); n != maxListedForks+3 || family[0].Forks != 100 || family[n-2].ID != youngest || family[n-1].Depth != 2 {
			r.t.Errorf("the family is %+v", family)
		}
	})
}

func TestOneRefusalDoesNotStopOtherTerminations(t *testing.T) {
	withRig(t, func(r *rig) {
		admin := r.operator("admin")
		first, second, spared := admin.launch(launch{}), admin.launch(launch{}), admin.launch(launch{Name: "spared"})
		done := ask[terminations](admin, "POST terminations", fmt.Sprintf(`{"ids":[%q,"spared",%q]}`, first.ID, second.ID))
		if live := ask[idList](admin, "GET live-ids", "").IDs; len(done.Failures) != 1 || done.Failures["spared"] == "" || !slices.Equal(live, []string{spared.ID}) {
			r.t.Errorf("the failures are %v, and %v are live", done.Failures, live)
		}
	})
}

func TestAnAddressMayHaveAShortIDOrAName(t *testing.T) {
	withRig(t, func(r *rig) {
		admin, ci, other := r.operator("admin"), r.operator("ci"), r.operator("other")
		own, theirs := admin.launch(launch{Name: "db"}), ci.launch(launch{Name: "db"})
		for asked, want := range map[string]string{"db": own.ID, theirs.ID: theirs.ID, theirs.ID[len(idPrefix):][:8]: theirs.ID} {
			if got := ask[microVMDetail](admin, "GET microvms/"+asked, "").ID; got != want {
				r.t.Errorf("%s is %s, want %s", asked, got, want)
			}
		}
		for asked, want := range map[string]int{"db": http.StatusConflict, idPrefix: http.StatusNotFound, "nobody": http.StatusNotFound} {
			if got := other.call("GET microvms/"+asked, "").Code; got != want {
				r.t.Errorf("%s: status %d, want %d", asked, got, want)
			}
		}
	})
}

func TestAnIdleLaunchLastsAsLongAsTheServerAllows(t *testing.T) {
	withRig(t, func(r *rig) {
		vm := r.operator("admin").launch(launch{IdleSeconds: new(60.0)})
		time.Sleep(71 * time.Hour)
		if status := vm.Status(); !status.State.IsLive() || vm.Lifetime != 72*time.Hour {
			r.t.Errorf("with a lifetime of %s, it is %+v", vm.Lifetime, status)
		}
	})
}
