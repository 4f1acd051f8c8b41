package state

// Format is the newest layout that this release can use.
const Format = format

// Locate returns the directory that [Open] would, but neither makes nor checks it.
func Locate() (Home, error) {
	dir, err := locate()
	return Home(dir), err
}
