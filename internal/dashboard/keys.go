package dashboard

import "net/http"

// allowance is what a key holds of one thing. A Quota of zero is no bound.
type allowance struct {
	Used  int `json:"used"`
	Quota int `json:"quota"`
}

type keyUse struct {
	Name      string    `json:"name"`
	Confined  bool      `json:"confined"`
	Images    []string  `json:"images"`
	MicroVMs  allowance `json:"microVMs"`
	MemoryMiB allowance `json:"memoryMiB"`
	DiskMiB   allowance `json:"diskMiB"`
	Saves     allowance `json:"saves"`
	Launches  allowance `json:"launchesPerMinute"`
}

type keyList struct {
	Keys []keyUse `json:"keys"`
	// Incomplete says that some key could not be read.
	Incomplete bool `json:"incomplete"`
}

func (d *Dashboard) listKeys(v viewer, _ *http.Request) (any, error) {
	all, err := d.options.Control.KeyUsages(v.everywhere())
	if err != nil {
		d.warn("a key could not be read", "error", err)
	}
	list := keyList{Keys: []keyUse{}, Incomplete: err != nil}
	for _, key := range all {
		list.Keys = append(list.Keys, keyUse{
			Name: key.Name, Confined: key.Confined, Images: key.Images,
			MicroVMs: allowance{key.MicroVMs, key.Quota.MicroVMs}, MemoryMiB: allowance{key.MemoryMiB, key.Quota.MemoryMiB},
			DiskMiB: allowance{key.DiskMiB, key.Quota.DiskMiB}, Saves: allowance{key.Saves, key.Quota.Saves},
			Launches: allowance{key.Launches, key.Quota.LaunchesPerMinute},
		})
	}
	return list, nil
}
