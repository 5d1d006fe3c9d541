package pack

import (
	"math"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"github.com/samber/lo"
)

// cacheBytes holds a pack for each of some two dozen partitions, whose next reads begin within it.
const cacheBytes = 8 << 20

// Cache keeps the packs that were used last, and a nil one keeps none. It is safe for concurrent use.
type Cache struct {
	mu     sync.Mutex
	packs  *simplelru.LRU[Key, *Pack]
	weight int
}

// Key names a pack by its partition's ID and its content.
type Key struct{ Part, Checksum int64 }

// NewCache returns an empty cache.
func NewCache() *Cache {
	c := new(Cache)
	c.packs = lo.Must(simplelru.NewLRU(math.MaxInt, func(_ Key, p *Pack) { c.weight -= p.Weight() }))
	return c
}

// Get returns a pack, or nil.
func (c *Cache) Get(key Key) *Pack {
	if c == nil {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	p, _ := c.packs.Get(key)
	return p
}

// Add keeps a pack, unless it would push out many others.
func (c *Cache) Add(key Key, p *Pack) {
	if c == nil || p.Weight() > cacheBytes/4 {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.packs.Contains(key) {
		return
	}
	c.packs.Add(key, p)
	for c.weight += p.Weight(); c.weight > cacheBytes; {
		c.packs.RemoveOldest()
	}
}
