package kept

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/state"
	"github.com/sandpit/sandpit/internal/state/store"
	"github.com/sandpit/sandpit/internal/testkit"
)

func newProject(t *testing.T) Project {
	return Project{Home: state.Home(t.TempDir()), ConfigFile: filepath.Join(t.TempDir(), "serverless.yml"), Stage: "dev"}
}

func claim(t *testing.T, request Request) *Place {
	t.Helper()
	return testkit.Must(Claim(t.Context(), request, "gvisor", func(text string) { t.Error(text) }))(t)
}

// fill gives a place the record of a MicroVM.
func fill(t *testing.T, place *Place, name string) {
	records := testkit.Must(store.OpenExclusive(t.Context(), filepath.Join(place.Dir, "records.db")))(t)
	defer records.Close()
	testkit.Check(t, store.TableOf[engine.Record](records, engine.RecordKind).Put(name, engine.Record{ID: name}))
	testkit.Check(t, place.named().add(name))
}

func TestEachProcessGetsItsOwnPlaceBack(t *testing.T) {
	project := newProject(t)
	a, b := claim(t, Request{Project: project, Sandbox: "a"}), claim(t, Request{Project: project, Sandbox: "b"})
	fill(t, a, "in-a")
	fill(t, b, "in-b")
	testkit.Check(t, project.CheckName("in-a", a))
	if err := project.CheckName("in-b", a); err == nil || !strings.Contains(err.Error(), "--sandbox b") {
		t.Errorf("a name that another place has gave %v", err)
	}
	testkit.Check(t, a.Release(t.Context()))
	testkit.Check(t, b.Release(t.Context()))

	for _, request := range []Request{{Project: project, MicroVM: "in-b", Sandbox: "a"}, {Project: project, Sandbox: "b"}} {
		place := claim(t, request)
		if place.Dir != b.Dir {
			t.Errorf("%+v got %s, want %s", request, place.Dir, b.Dir)
		}
		testkit.Check(t, place.Release(t.Context()))
	}

	project.Stage = "test"
	other := claim(t, Request{Project: project, Sandbox: "a"})
	testkit.Check(t, project.CheckName("in-a", other))
	testkit.Check(t, other.Release(t.Context()))
	if places := All(project.Home); len(places) != 2 {
		t.Errorf("there are %d places, want the 2 that hold something", len(places))
	}
}

func TestADamagedPlaceIsLeftAlone(t *testing.T) {
	project := newProject(t)
	damaged := claim(t, Request{Project: project})
	fill(t, damaged, "work")
	testkit.Check(t, damaged.Release(t.Context()))
	testkit.Check(t, os.Remove(filepath.Join(damaged.Dir, "records.db")))
	testkit.Must(ClearAbandoned(t.Context(), project.Home))(t)

	var warned string
	next := testkit.Must(Claim(t.Context(), Request{Project: project}, "gvisor", func(text string) { warned = text }))(t)
	testkit.Contains(t, warned, damaged.Dir, "records.db is missing")
	if project.CheckName("work", next) == nil {
		t.Error("a blank MicroVM could take the name of one in the damaged place")
	}
	if next.Remove(t.Context(), project.Home) == nil {
		t.Error("a place was removed while in use")
	}
	testkit.Check(t, next.NoteSave("prepared", true))
	testkit.Check(t, next.NoteSave("prepared", false))
	testkit.Check(t, damaged.Remove(t.Context(), project.Home))
	testkit.Check(t, project.CheckName("work", next))
	testkit.Check(t, next.Release(t.Context()))
	if len(All(project.Home)) > 0 || !project.WasSaved("prepared") || project.WasSaved("..") {
		t.Error("only the name of the save should be left")
	}
}
