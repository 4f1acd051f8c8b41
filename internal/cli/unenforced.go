package cli

import (
	"fmt"
	"strings"

	"github.com/sandpit/sandpit/internal/config"
)

// checkUnenforcedEgress refuses to deploy egress rules to AWS, which ignores them, unless the user has accepted that.
func (a *app) checkUnenforcedEgress(service *config.Service, accepted bool) error {
	var names []string
	for _, sandbox := range service.Sandboxes {
		if !sandbox.Egress.IsZero() {
			names = append(names, sandbox.Name)
		}
	}
	if len(names) == 0 {
		return nil
	}
	risk := fmt.Sprintf("AWS cannot enforce the `egress` of %s: its guests could reach the whole internet, and no secret would be added to their requests", strings.Join(names, ", "))
	if !accepted {
		return fmt.Errorf("%s\nAdd --accept-unenforced-egress to go on without it, or deploy to a sandpit server with --endpoint", risk)
	}
	a.note("Warning: %s", risk)
	return nil
}

func (a *app) warnOfSetuid(service *config.Service) {
	for _, sandbox := range service.Sandboxes {
		if sandbox.Setuid {
			a.note("Warning: AWS will not honour the `setuid` of %s: set-user-id programs such as sudo gain no privileges there", sandbox.Name)
		}
	}
}

// warnOfLogGroups is for the user's own launches, since sandpit's name the group.
func (a *app) warnOfLogGroups(service *config.Service) {
	for _, sandbox := range service.Sandboxes {
		if logs := sandbox.Observability.Logs; logs.Enabled && logs.LogGroup != imageGroupPrefix+sandbox.ImageName {
			a.note("Warning: AWS will not send the output of %s to %s by itself: give each RunMicrovm of your own that group in `logging`", sandbox.Name, logs.LogGroup)
		}
	}
}
