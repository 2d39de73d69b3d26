/* The topology of a client, which is the client itself. PJRT lets a plugin have none, but then jaxlib throws and
 * catches an exception at every compile, which Wine's C++ runtime does not survive. */
#include "base/digest.h"
#include "pjrt/client.h"

GETTER(client_topology_description, ObjectQuery, Client, self);
GETTER(topology_description_platform_name, TextQuery, Client, chars_of("qnn"));
GETTER(topology_description_platform_version, TextQuery, Client, chars_of(self->version));
GETTER(topology_description_get_device_descriptions, ListQuery, Client, device_list(&self->device));
GETTER(topology_description_attributes, ListQuery, Client, (Span){0});

typedef QUERY(uint64_t answer) FingerprintQuery;

/* JAX puts it into the keys of its own cache. */
GETTER(topology_description_fingerprint, FingerprintQuery, Client,
       digest_of(self->device.kind, strlen(self->device.kind)).low);
