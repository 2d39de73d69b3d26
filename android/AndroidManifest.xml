<?xml version="1.0" encoding="utf-8"?>
<!-- The lines that an app needs to reach the NPU. Merge them into its own manifest. -->
<manifest xmlns:android="http://schemas.android.com/apk/res/android">
    <!-- The NPU loads Qualcomm's skels as files, so they must be unpacked. In Gradle, that is
         packaging { jniLibs { useLegacyPackaging = true } } -->
    <application android:extractNativeLibs="true">
        <!-- The phone's own library for talking to the NPU. From Android 12 on, it is hidden unless it is named here. -->
        <uses-native-library android:name="libcdsprpc.so" android:required="false" />
    </application>
</manifest>
