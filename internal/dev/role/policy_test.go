package role

import (
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/testkit"
)

func TestTrustPolicyEdits(t *testing.T) {
	const service = `{"Action":["sts:AssumeRole","sts:TagSession"],` +
		`"Condition":{"NumericEquals":{"n":1.50},"StringEqualsIfExists":{"aws:SourceAccount":"123456789012"}},"Effect":"Allow","Principal":{"Service":"lambda"}}`
	shared := func(principals string) string {
		return `{"Action":"sts:AssumeRole","Effect":"Allow","Principal":{"AWS":` + principals + `},"Sid":"` + statementID + `"}`
	}
	document := func(statements ...string) string {
		return `{"Statement":[` + strings.Join(statements, ",") + `],"Version":"2012-10-17"}`
	}
	for name, tt := range map[string]struct{ before, added, removed string }{
		"a single statement": {
			`{"Version":"2012-10-17","Statement":` + service + `}`, document(service, shared(`["me"]`)), document(service),
		},
		"a colleague is there": {
			document(shared(`"you"`), service), document(shared(`["you","me"]`), service), document(shared(`["you"]`), service),
		},
	} {
		t.Run(name, func(t *testing.T) {
			policy, err := parseTrustPolicy(tt.before)
			testkit.Check(t, err)
			if !policy.add("me") || policy.add("me") || policy.text() != tt.added {
				t.Errorf("after adding: %s", policy.text())
			}
			policy, err = parseTrustPolicy(tt.added)
			testkit.Check(t, err)
			if !policy.remove("me") || policy.remove("me") || policy.text() != tt.removed {
				t.Errorf("after removing: %s", policy.text())
			}
		})
	}

	for _, text := range []string{"", "null", document(strings.Replace(shared(`"you"`), "Allow", "Deny", 1)), document(`{"Sid":"` + statementID + `","Effect":"Allow","Principal":"*"}`)} {
		if _, err := parseTrustPolicy(text); err == nil {
			t.Errorf("%q was taken for a policy that can be edited", text)
		}
	}
}
