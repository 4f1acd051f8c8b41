package records

import (
	"fmt"
	"reflect"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/postgres"
)

func TestSecretsAreMadeOnce(t *testing.T) {
	db := connect(t, postgres.Database(t))
	var loaded [6]Secrets
	var gateways errgroup.Group
	for i := range loaded {
		gateways.Go(func() (err error) {
			loaded[i], err = LoadSecrets(t.Context(), db)
			return err
		})
	}
	testkit.Check(t, gateways.Wait())
	for _, s := range loaded {
		if !reflect.DeepEqual(s, loaded[0]) || s.Seal == s.Tokens || s.Tokens == s.Endpoints || s.Endpoints == s.Seal {
			t.Fatal("the gateways disagree, or one key has two uses")
		}
		testkit.Contains(t, string(s.EgressCA), "PRIVATE KEY")
	}

	run(t, db, `UPDATE secrets SET secret = 'short' WHERE name = 'seal'`)
	_, err := LoadSecrets(t.Context(), db)
	testkit.Contains(t, fmt.Sprint(err), `"seal"`, "restore it")
}
