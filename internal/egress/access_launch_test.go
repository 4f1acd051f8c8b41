package egress

import (
	"fmt"
	"testing"

	"github.com/sandpit/sandpit/internal/egress/rules"
)

func TestARefusalNamesTheRulesThatLackTheEntry(t *testing.T) {
	none, other := rules.Rules{Restricted: true}, rules.Rules{Restricted: true, Allow: []string{"other.test"}}
	for _, c := range []struct {
		image, launch rules.Rules
		want          string
	}{
		{rules.Rules{}, none, "the launch's egress is none; launch with --allow a.test"},
		{rules.Rules{}, other, "it is not in the launch's egress rules; launch with --allow a.test"},
		{other, other, "it is not in the sandbox's egress rules; add a.test to egress.allow"},
		{none, rules.Rules{}, "the sandbox's egress is none; add a.test to egress.allow"},
	} {
		narrowed, err := c.image.Narrow(c.launch)
		got := fmt.Sprint(Access{Grant: rules.Grant{Rules: narrowed, Image: &c.image}}.checkName(rules.Lookup, "a.test", 0))
		if want := "refused a lookup of a.test: " + c.want + " to allow it"; err != nil || got != want {
			t.Errorf("got %s, %v\nwant %s", got, err, want)
		}
	}
}
