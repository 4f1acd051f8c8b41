package catalog

import (
	"encoding/json"
	"fmt"

	"github.com/sandpit/sandpit/internal/egress/rules"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/state/seal"
)

// privateContext keeps a launch's settings from being opened as an image's. It names no MicroVM, since forks share them.
const privateContext = "launch"

// SealLaunch fills in a launch's Sealed, under the key of the images' additions.
func (c *Catalog) SealLaunch(launch *engine.Launch) error {
	if launch.Private.IsZero() {
		return nil
	}
	key, err := c.key()
	if err == nil {
		launch.Sealed = sealPrivate(launch.Private, key)
	}
	return err
}

func sealPrivate(private engine.Private, key seal.Key) engine.Sealed {
	plain, _ := json.Marshal(private) // a plain struct
	return engine.Sealed{Data: key.Seal(plain, privateContext), Restricted: private.Egress.Restricted || len(private.Egress.Deny) > 0}
}

// OpenLaunch is the reverse of SealLaunch. If it fails, the MicroVM must not run.
func (c *Catalog) OpenLaunch(launch *engine.Launch) error {
	if launch.Sealed.Data == nil {
		return nil
	}
	key, err := c.key()
	if err != nil {
		return err
	}
	return OpenLaunchWith(launch, key)
}

// OpenLaunches is OpenLaunch for each record, in place. It returns their errors by MicroVM id.
func (c *Catalog) OpenLaunches(records []engine.Record) map[string]error {
	unopened := map[string]error{}
	for i := range records {
		unopened[records[i].ID] = c.OpenLaunch(&records[i].Launch)
	}
	return unopened
}

// OpenLaunchWith is OpenLaunch with no catalog.
func OpenLaunchWith(launch *engine.Launch, key seal.Key) error {
	plain, err := key.Open(launch.Sealed.Data, privateContext)
	if err != nil || json.Unmarshal(plain, &launch.Private) != nil {
		return fmt.Errorf("its variables and egress rules cannot be read with %s; restore that file", KeyFile)
	}
	return nil
}

// RekeyLaunch gives up a launch's settings whose key is lost. If its rules closed anything, it can reach nothing.
func RekeyLaunch(launch *engine.Launch, key seal.Key) {
	launch.Sealed = sealPrivate(engine.Private{Egress: rules.Rules{Restricted: launch.Sealed.Restricted}}, key)
}
