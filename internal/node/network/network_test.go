package network

import (
	"fmt"
	"testing"

	"github.com/sandpit/sandpit/internal/egress"
	"github.com/sandpit/sandpit/internal/egress/rules"
	"github.com/sandpit/sandpit/internal/testkit"
)

func TestALaunchsRulesAreRefusedWhereTheyCannotHold(t *testing.T) {
	docker := Network{NoGateway: true, Policy: egress.Policy{AcceptUnenforced: true}}
	testkit.Check(t, docker.CheckLaunchEgress(rules.Rules{}, rules.Rules{}))
	testkit.Contains(t, fmt.Sprint(docker.CheckLaunchEgress(rules.Rules{}, rules.Rules{Restricted: true})), "cannot enforce")

	// The image has a range that the operator no longer permits.
	private, server := rules.Rules{Restricted: true, Allow: []string{"10.0.0.0/8"}}, Network{Policy: egress.Policy{Confined: true}}
	testkit.Check(t, server.CheckLaunchEgress(private, rules.Rules{}))
	testkit.Contains(t, fmt.Sprint(server.CheckLaunchEgress(private, private)), "--permit-egress")
}
