/* Finds the people in an image, and then the keypoints of each. Prints them as JSON. */
#include "gf_detector.h"
#include "gf_pose.h"
#include "support.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { PERSON = 0, MAX_KEYPOINTS = 256 };
static const float CONFIDENCE = 0.25f, IOU = 0.7f;
static const float PADDING = 1.25f; /* Pose networks are trained on boxes that are this much too large. */

/* The crop is prepared at once, and the NPU works on it while the caller goes on. */
static void submit_crop(gf_model* pose, gf_frame frame, const float* box) {
    const float x = (box[0] + box[2]) / 2, y = (box[1] + box[3]) / 2;
    const float across = (box[2] - box[0]) / 2 * PADDING, down = (box[3] - box[1]) / 2 * PADDING;
    const float region[] = {x - across, y - down, x + across, y + down};
    frame.region = region;
    check(gf_submit_frame(pose, &frame));
}

static void add_keypoints(gf_model* pose, gf_object* person, gf_keypoint* keypoints) {
    const gf_object* found;
    int count;
    check(gf_wait(pose));
    check(gf_detect(pose, -INFINITY, IOU, &found, &count));
    if (count != 1 || found->keypoint_count > MAX_KEYPOINTS)
        die("the pose model must give the keypoints of one person");
    /* The library's own are good only until its next run. */
    person->keypoints = memcpy(keypoints, found->keypoints, (size_t)found->keypoint_count * sizeof *keypoints);
    person->keypoint_count = found->keypoint_count;
    person->score *= found->score;
}

int main(int argc, char** argv) {
    static gf_object people[GF_MAX_OBJECTS];
    static gf_keypoint keypoints[GF_MAX_OBJECTS][MAX_KEYPOINTS];
    if (argc != 2)
        die("usage: detect_then_pose IMAGE.ppm");
    const gf_frame frame = read_ppm(argv[1]);
    gf_model* detector = open_model(&gf_detector_definition, NULL, "detector.gfm");
    gf_model* pose = open_model(&gf_pose_definition, NULL, "pose.gfm");
    if (strcmp(gf_runner(), "desktop") != 0) {
        check(gf_self_check(detector));
        check(gf_self_check(pose));
    }

    const gf_object* objects;
    int object_count, count = 0;
    check(gf_run_frame(detector, &frame));
    check(gf_detect(detector, CONFIDENCE, IOU, &objects, &object_count));
    for (int index = 0; index < object_count; ++index)
        if (objects[index].class_id == PERSON)
            people[count++] = objects[index];

    for (int index = 0; index <= count; ++index) {
        if (index < count)
            submit_crop(pose, frame, people[index].box);
        if (index > 0)
            add_keypoints(pose, &people[index - 1], keypoints[index - 1]);
    }
    print_objects(people, count);
    flush_output();

    gf_close(pose);
    gf_close(detector);
    free((void*)frame.data);
    return 0;
}
