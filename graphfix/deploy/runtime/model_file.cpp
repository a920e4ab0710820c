#include "model_file.h"

#include "failure.h"

#include <cerrno>
#include <cstring>
#include <sys/stat.h>

namespace graphfix {
namespace {

constexpr uint32_t kFormatVersion = 1;

struct Header {
    char magic[8];
    uint32_t version;
};

// zlib's CRC-32.
uint32_t checksum(const uint8_t* data, size_t bytes) {
    uint32_t table[256];
    for (uint32_t byte = 0; byte < 256; ++byte) {
        table[byte] = byte;
        for (int bit = 0; bit < 8; ++bit)
            table[byte] = (table[byte] >> 1) ^ (table[byte] & 1 ? 0xEDB88320 : 0);
    }
    uint32_t crc = ~0u;
    for (size_t index = 0; index < bytes; ++index)
        crc = table[(crc ^ data[index]) & 255] ^ (crc >> 8);
    return ~crc;
}

} // namespace

ModelFile::ModelFile(const gf_definition& definition, const char* path) : path_(path) {
    struct stat status;
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode))
        fail(GF_ERROR_FILE, "%s is not a file; give the path of the .gfm file", path);
    file_.reset(std::fopen(path, "rbe"));
    if (!file_ || fstat(fileno(file_.get()), &status) != 0)
        fail(GF_ERROR_FILE, "cannot read %s: %s", path, std::strerror(errno));
    Header header;
    if (std::fread(&header, sizeof header, 1, file_.get()) != 1 || std::memcmp(header.magic, "GRAPHFIX", 8) != 0)
        fail(GF_ERROR_FILE, "%s is not a graphfix model file, or is cut short", path);
    if (header.version != kFormatVersion)
        fail(GF_ERROR_FILE, "%s has format version %u; this library reads %u", path, header.version, kFormatVersion);
    if (size_t(status.st_size) != definition.file_bytes)
        fail(GF_ERROR_FILE, "%s has %zu bytes, not %zu: it is cut short, or is for another model", path,
             size_t(status.st_size), definition.file_bytes);
}

Memory ModelFile::read(const Part& part) const {
    Memory memory(part.bytes);
    if (std::fseek(file_.get(), long(part.offset), SEEK_SET) != 0 ||
        std::fread(memory.at(0), 1, part.bytes, file_.get()) != part.bytes ||
        checksum(memory.at(0), part.bytes) != part.crc)
        fail(GF_ERROR_FILE, "%s is damaged, or is for another model", path_.c_str());
    return memory;
}

} // namespace graphfix
