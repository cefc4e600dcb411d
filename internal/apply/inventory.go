package apply

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"slices"

	"github.com/fleetloop/fleetloop/internal/interpret"
	"github.com/fleetloop/fleetloop/internal/object"
)

// maxInventory bounds what a compressed inventory may expand to.
const maxInventory = 128 << 20

// An inventory lists every object that the fleet may have made in a cluster. It
// is widened before the first write and narrowed after the last delete, so that
// a crash leaves nothing untracked. It holds no digest of any object's content:
// with a Secret's, whoever can read it could test guesses.
type inventory struct {
	sequence int // counts the claims that changed the entries
	entries  map[object.ID]entry
	unsaved  bool
}

type entry struct {
	// Pending is set from a claim until the object has been written.
	Pending bool `json:"pending,omitempty"`
	// Revision is the commit that last changed the object.
	Revision string `json:"revision,omitempty"`
	// Seal and Trace are of the live object when it was last known to match Git.
	Trace     string `json:"trace,omitempty"`
	Seal      string `json:"seal,omitempty"`
	ChangedAt int    `json:"changedAt,omitempty"`
	Generated bool   `json:"generated,omitempty"`
	// Finished is how a Job ended, for when its time to live has removed it.
	Finished interpret.State `json:"finished,omitempty"`

	// LeftAt is set once the object has left Git, and Of to the inventory's size then.
	LeftAt int `json:"leftAt,omitempty"`
	Of     int `json:"of,omitempty"`
	// Token is the approval that released its deletion. It stays valid for what
	// remains of the set if the pass is cut short.
	Token string `json:"token,omitempty"`
	// Kept marks an object that left Git with pruning disabled. It is never
	// deleted, and is listed so that its namespace and its CRD are not either.
	Kept bool `json:"kept,omitempty"`
}

// broken is a seal that no object has. It keeps one suspect until it is found to match.
const broken = "broken"

func (e entry) left() bool { return e.LeftAt != 0 }

func newInventory() inventory { return inventory{entries: map[object.ID]entry{}} }

func (i *inventory) clone() inventory {
	return inventory{sequence: i.sequence, entries: maps.Clone(i.entries), unsaved: true}
}

func (i *inventory) set(id object.ID, e entry) {
	if old, listed := i.entries[id]; !listed || old != e {
		i.entries[id], i.unsaved = e, true
	}
}

func (i *inventory) edit(id object.ID, change func(*entry)) {
	e := i.entries[id]
	change(&e)
	i.set(id, e)
}

func (i *inventory) remove(id object.ID) {
	delete(i.entries, id)
	i.unsaved = true
}

type storedInventory struct {
	Sequence int           `json:"sequence"`
	Objects  []storedEntry `json:"objects"`
}

type storedEntry struct {
	object.ID
	entry
}

func (i *inventory) encode() ([]byte, error) {
	stored := storedInventory{Sequence: i.sequence, Objects: make([]storedEntry, 0, len(i.entries))}
	for _, id := range slices.SortedFunc(maps.Keys(i.entries), object.ID.Compare) {
		stored.Objects = append(stored.Objects, storedEntry{id, i.entries[id]})
	}
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	err := errors.Join(json.NewEncoder(writer).Encode(stored), writer.Close())
	return packed.Bytes(), err
}

func decodeInventory(packed []byte) (inventory, error) {
	reader, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return newInventory(), err
	}
	text, err := io.ReadAll(io.LimitReader(reader, maxInventory)) // to the end, where the checksum is
	var stored storedInventory
	if err := errors.Join(err, json.Unmarshal(text, &stored)); err != nil {
		return newInventory(), err
	}
	decoded := inventory{sequence: stored.Sequence, entries: make(map[object.ID]entry, len(stored.Objects))}
	for _, listed := range stored.Objects {
		decoded.entries[listed.ID] = listed.entry
	}
	return decoded, nil
}
